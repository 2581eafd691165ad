package confine

import (
	"os"
	"strconv"
	"strings"
	"sync"
)

// highestInherited is the highest descriptor that this process would pass on without being asked to. Go opens
// none such.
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
	return append(files, make([]*os.File, max(0, highestInherited()-2-len(files)))...)
}
