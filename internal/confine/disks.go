package confine

import (
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strconv"
)

// Disks is a view of this machine in which some folders are empty file systems of a fixed size, in memory.
// Making it needs no privilege.
type Disks struct {
	nsenter string
	holder  *holder
}

// NewDisks takes the size of each folder in bytes. The files last until Close.
func NewDisks(bubblewrap string, sizes map[string]int64) (*Disks, error) {
	nsenter, err := exec.LookPath("nsenter")
	if err != nil {
		return nil, fmt.Errorf("a disk of a fixed size needs nsenter, from util-linux: %w", err)
	}
	argv := []string{bubblewrap, "--unshare-user", "--dev-bind", "/", "/"}
	for _, folder := range slices.Sorted(maps.Keys(sizes)) { // parents first
		argv = append(argv, "--size", strconv.FormatInt(sizes[folder], 10), "--tmpfs", folder)
	}
	h, err := startHolder(argv)
	return &Disks{nsenter, h}, err
}

// Path returns where this process finds a path of the view.
func (d *Disks) Path(name string) string { return fmt.Sprintf("/proc/%d/root%s", d.holder.pid, name) }

// Close drops the files, once no jail uses them.
func (d *Disks) Close() { d.holder.close() }

// bubblewrap returns the start of a command line that runs it, within the jail's disks if it has any.
func (j Jail) bubblewrap() []string {
	if j.Disks == nil {
		return []string{j.Bubblewrap}
	}
	target := strconv.Itoa(j.Disks.holder.pid)
	return []string{j.Disks.nsenter, "--user", "--mount", "--preserve-credentials", "--target", target, j.Bubblewrap}
}
