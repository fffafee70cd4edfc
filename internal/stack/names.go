package stack

import (
	"bytes"
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"path"
	"slices"

	"github.com/ianlancetaylor/demangle"
)

// loadSymbols keeps the table as it is. debug/elf would copy every name.
func (m *module) loadSymbols(f *elf.File) {
	table := cmp.Or(f.SectionByType(elf.SHT_SYMTAB), f.SectionByType(elf.SHT_DYNSYM))
	if table == nil || int(table.Link) >= len(f.Sections) {
		return
	}
	data := m.read(table)
	m.symbols, m.names = make([]elf.Sym64, len(data)/elf.Sym64Size), m.read(f.Sections[table.Link])
	_, _ = binary.Decode(data, f.ByteOrder, m.symbols) // it fits
}

// loadDWARF reads only the sections that name code, which are about half.
func (m *module) loadDWARF(f *elf.File) {
	section := func(name string) []byte { return m.read(f.Section(".debug_" + name)) }
	d, err := dwarf.New(section("abbrev"), nil, nil, section("info"), section("line"), nil, section("ranges"), section("str"))
	if err != nil {
		return
	}
	for _, name := range []string{"addr", "line_str", "str_offsets", "rnglists"} {
		_ = d.AddSection(".debug_"+name, section(name)) // it never fails
	}
	m.dwarf = d
}

// frames names the code at an address: more than one frame, if a function was inlined there.
func (m *module) frames(addr uint64) (frames []Frame, inTime bool) {
	bare := Frame{Module: m.path, Offset: addr}
	frames, inTime = remember(m, &m.places, addr, func() []Frame {
		frames := m.sourceFrames(bare)
		if len(frames) == 0 {
			frames = []Frame{bare}
		}
		if outer := &frames[len(frames)-1]; outer.Function == "" {
			outer.Function = m.symbol(addr)
		}
		return frames
	})
	if frames == nil {
		frames = []Frame{bare}
	}
	return frames, inTime
}

func (m *module) symbol(addr uint64) string {
	for _, s := range m.symbols {
		if elf.ST_TYPE(s.Info) == elf.STT_FUNC && addr-s.Value < s.Size && int(s.Name) < len(m.names) {
			name, _, _ := bytes.Cut(m.names[s.Name:], []byte{0})
			return readable(string(name))
		}
	}
	return ""
}

// readable turns a name of C++ or Rust back into what its author wrote.
func readable(name string) string {
	const log2MaxName = 10
	return demangle.Filter(clip(name), demangle.NoParams, demangle.NoTemplateParams, demangle.NoClones, demangle.MaxLength(log2MaxName))
}

// sourceFrames adds to a frame what DWARF knows of it.
func (m *module) sourceFrames(f Frame) (frames []Frame) {
	if m.dwarf == nil {
		return nil
	}
	entries := m.dwarf.Reader()
	unit, err := entries.SeekPC(f.Offset)
	if err != nil {
		return nil
	}
	var line dwarf.LineEntry
	lines, _ := m.dwarf.LineReader(unit)
	if lines == nil || !seekLine(lines, f.Offset, &line) {
		return nil
	}
	dir, _ := unit.Val(dwarf.AttrCompDir).(string)
	place := func(file *dwarf.LineFile, line int) {
		if f.File, f.Line = "", 0; file != nil && line > 0 {
			if f.File, f.Line = path.Clean(clip(file.Name)), line; !path.IsAbs(f.File) && path.IsAbs(dir) {
				f.File = path.Join(clip(dir), f.File)
			}
		}
	}
	place(line.File, line.Line)
	for _, function := range slices.Backward(m.functionsAt(entries, f.Offset)) {
		f.Function = m.functionName(function)
		frames = append(frames, f)
		// The next one out is at the place where this one was inlined.
		file, _ := function.Val(dwarf.AttrCallFile).(int64)
		line, _ := function.Val(dwarf.AttrCallLine).(int64)
		if files := lines.Files(); uint64(file) < uint64(len(files)) {
			place(files[file], int(line))
		}
	}
	if frames == nil {
		return []Frame{f}
	}
	return frames
}

// seekLine stands in for LineReader.SeekPC, which misses addresses if the table's
// sequences are out of order, as they are once a compiler has set main or cold code apart.
func seekLine(lines *dwarf.LineReader, addr uint64, found *dwarf.LineEntry) bool {
	found.EndSequence = true
	for next := new(dwarf.LineEntry); lines.Next(next) == nil; *found = *next {
		if !found.EndSequence && found.Address <= addr && addr < next.Address {
			return true
		}
	}
	return false
}

// functionsAt returns the function of a unit that holds an address, then those inlined in it.
func (m *module) functionsAt(entries *dwarf.Reader, addr uint64) (nested []*dwarf.Entry) {
	for depth := 1; depth > 0 && len(nested) < maxDepth; {
		e, _ := entries.Next()
		switch {
		case e == nil:
			return nested
		case e.Tag == 0:
			depth--
		case e.Tag == dwarf.TagSubprogram || e.Tag == dwarf.TagInlinedSubroutine:
			ranges, _ := m.dwarf.Ranges(e)
			if slices.ContainsFunc(ranges, func(r [2]uint64) bool { return r[0] <= addr && addr < r[1] }) {
				nested, depth = append(nested, e), 0 // look no further than its children
			}
			fallthrough
		default:
			if e.Children {
				depth++
			}
		}
	}
	return nested
}

// functionName follows an instance of a function to its definition and declaration.
func (m *module) functionName(e *dwarf.Entry) (name string) {
	entries := m.dwarf.Reader()
	for hops := 0; e != nil && hops < 4; hops++ {
		if linked, ok := e.Val(dwarf.AttrLinkageName).(string); ok {
			return readable(linked)
		}
		if plain, ok := e.Val(dwarf.AttrName).(string); ok && name == "" {
			name = clip(plain)
		}
		next, ok := cmp.Or(e.Val(dwarf.AttrAbstractOrigin), e.Val(dwarf.AttrSpecification)).(dwarf.Offset)
		if !ok {
			break
		}
		entries.Seek(next)
		e, _ = entries.Next()
	}
	return name
}
