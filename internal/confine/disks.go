package confine

import (
	"cmp"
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

// bubblewrap returns the start of a command line that runs it, within the jail's disks and its group's network.
func (j Jail) bubblewrap() (argv []string) {
	enter := func(h *holder, namespace string) {
		nsenter, _ := exec.LookPath("nsenter") // Without it, the command fails to start.
		argv = append(
			argv,
			cmp.Or(nsenter, "nsenter"),
			"--user",
			namespace,
			"--preserve-credentials",
			"--target",
			strconv.Itoa(h.pid),
		)
	}
	if j.Disks != nil {
		enter(j.Disks.holder, "--mount")
	}
	if j.Group != nil && j.Group.loopback != nil {
		enter(j.Group.loopback, "--net")
	}
	return append(argv, j.Bubblewrap)
}
