package config

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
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
	lines := strings.Split(tidy.Replace(strings.TrimRight(decode(data), "\x00")), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimRight(line, " \t")
	}
	return strings.Join(lines, "\n")
}

// decode tells the encoding as YAML 1.2 §5.2 does: by a byte-order mark, or by
// where the zeros of the first character are.
func decode(data []byte) string {
	starts := func(prefix string) bool { return bytes.HasPrefix(data, []byte(prefix)) }
	switch {
	case starts("\x00\x00"):
		return decodeUTF32(data, binary.BigEndian)
	case len(data) >= 4 && data[2] == 0 && data[3] == 0:
		return decodeUTF32(data, binary.LittleEndian)
	case starts("\xfe\xff") || starts("\x00"):
		return decodeUTF16(data, binary.BigEndian)
	case starts("\xff\xfe") || len(data) >= 2 && data[1] == 0:
		return decodeUTF16(data, binary.LittleEndian)
	case utf8.Valid(data):
		return string(data)
	}
	// Some 8-bit code page. Only comments go beyond ASCII, so which one does not matter.
	return strings.ToValidUTF8(string(data), "?")
}

func decodeUTF16(data []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}

func decodeUTF32(data []byte, order binary.ByteOrder) string {
	runes := make([]rune, len(data)/4)
	for i := range runes {
		runes[i] = rune(order.Uint32(data[4*i:]))
	}
	return string(runes)
}
