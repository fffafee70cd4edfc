package config

import (
	"bytes"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// tidy undoes what editors, terminals and web pages do to plain text.
var tidy = strings.NewReplacer(
	"\r\r\n", "\n", "\r\n", "\n", "\r", "\n",
	"\ufeff", "", "\u200b", "", "\x1a", "",
	"\u00a0", " ", "\u202f", " ",
	"“", `"`, "”", `"`, "‘", "'", "’", "'",
)

// cleanText returns a file's content as UTF-8 with Unix line ends. Each line keeps its number.
func cleanText(data []byte) string {
	// What cannot be decoded becomes U+FFFD, which does no harm in a comment.
	text, _ := encodingOf(data).NewDecoder().Bytes(data)
	lines := strings.Split(tidy.Replace(strings.TrimRight(string(text), "\x00\ufffd")), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimRight(line, " \t")
	}
	return strings.Join(lines, "\n")
}

// encodingOf follows YAML 1.2 §5.2: a byte-order mark tells, or the zeros of the first character.
func encodingOf(data []byte) encoding.Encoding {
	has := func(at int, b string) bool { return bytes.HasPrefix(data[min(at, len(data)):], []byte(b)) }
	switch {
	case has(0, "\x00\x00"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case has(2, "\x00\x00"):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case has(0, "\x00"), has(0, "\xfe\xff"):
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case has(1, "\x00"), has(0, "\xff\xfe"):
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	return unicode.UTF8
}
