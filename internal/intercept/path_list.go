package intercept

import (
	"encoding/binary"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// direntHead is struct linux_dirent64, up to the name.
type direntHead struct {
	Ino  uint64
	Next int64
	Size uint16
	Type uint8
}

// getdents lists the directories that Linux would list wrongly: those of the host
// to which the kernel adds, and that of the nodes. An offset counts their entries.
func (c *call) getdents() result {
	dir := c.opened(c.int(0))
	if dir.owner != both && dir.name != nodeDir {
		return pass
	}
	names, next := c.overlay.list(dir.name, c.procPath(c.int(0))), c.position()
	var records []byte
	for ; next < len(names); next++ {
		e, err := c.overlay.resolve(dir.name+"/"+names[next], walk{})
		if e.owner == theHost {
			err = unix.Lstat(c.procPath(c.int(0))+"/"+names[next], &e.stat)
		}
		if err != nil {
			continue
		}
		record := dirent(names[next], &e.stat, next+1)
		if len(records)+len(record) > int(uint32(c.args[2])) {
			if records == nil {
				return status(unix.EINVAL)
			}
			break
		}
		records = append(records, record...)
	}
	if records == nil {
		return returns(0, nil)
	}
	if err := c.copyOut(c.args[1], records); err != nil {
		return status(err)
	}
	c.once = true
	return returns(len(records), c.replace(c.procPath(c.int(0)), next))
}

// list returns the names that the kernel has in dir, and those in the directory at opened.
func (o overlay) list(dir, opened string) []string {
	var names []string
	for _, place := range []string{opened, path.Join(o.root, dir)} {
		entries, _ := os.ReadDir(place)
		for _, e := range entries {
			names = append(names, e.Name())
		}
	}
	slices.Sort(names)
	return append([]string{".", ".."}, slices.Compact(names)...)
}

func dirent(name string, st *unix.Stat_t, next int) []byte {
	const typeShift, alignment = 12, 8 // d_type is the top of st_mode
	head := direntHead{Ino: st.Ino, Next: int64(next), Type: uint8(st.Mode >> typeShift)}
	head.Size = uint16((binary.Size(head) + len(name) + alignment) &^ (alignment - 1))
	record := make([]byte, head.Size)
	n, _ := binary.Encode(record, binary.NativeEndian, head) // cannot fail, as there is room
	copy(record[n:], name)
	return record
}
