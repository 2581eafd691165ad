package confine

import (
	"os"
	"strconv"
	"strings"
	"sync"
)

// highestInherited is the highest descriptor that lacks close-on-exec, and so would leak to a command. Go sets
// that flag on all that it opens, so these can only have been inherited.
var highestInherited = sync.OnceValue(func() (highest int) {
	const closeOnExec = 0o2000000
	entries, _ := os.ReadDir("/proc/self/fdinfo") // off Linux there are none
	for _, entry := range entries {
		info, _ := os.ReadFile("/proc/self/fdinfo/" + entry.Name())
		_, rest, _ := strings.Cut(string(info), "flags:\t")
		octal, _, _ := strings.Cut(rest, "\n")
		if flags, err := strconv.ParseInt(octal, 8, 64); err == nil && flags&closeOnExec == 0 {
			number, _ := strconv.Atoi(entry.Name())
			highest = max(highest, number)
		}
	}
	return highest
})

// closingInherited extends a command's ExtraFiles so that it gets none of the descriptors that this process inherited.
func closingInherited(files []*os.File) []*os.File {
	// ExtraFiles start at descriptor 3, and a nil one is closed in the command.
	missing := max(0, highestInherited()-2-len(files))
	return append(files, make([]*os.File, missing)...)
}
