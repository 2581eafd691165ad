//go:build linux

package proc

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandbind/sandbind/internal/guest/wire"
)

const pumpBuffer = 64 << 10

var buffers = sync.Pool{New: func() any { return new([pumpBuffer]byte) }}

// Pump passes on what is written to a pipe or a terminal.
type Pump struct {
	file   *os.File
	conn   syscall.RawConn
	closed atomic.Bool

	mu   sync.Mutex // held from a read until its bytes have been taken
	take func([]byte)
}

// NewPump takes over a file that does not block. take must not keep its argument.
func NewPump(file *os.File, take func([]byte)) *Pump {
	conn, _ := file.SyscallConn() // It fails only for a nil file.
	p := &Pump{file: file, conn: conn, take: take}
	go func() {
		_ = conn.Read(func(fd uintptr) (done bool) { // It fails only once the file is closed.
			for !p.closed.Load() {
				if n, err := p.passOn(fd); n <= 0 {
					return !errors.Is(err, unix.EAGAIN)
				}
			}
			return true
		})
	}()
	return p
}

func (p *Pump) passOn(fd uintptr) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	buffer := buffers.Get().(*[pumpBuffer]byte)
	defer buffers.Put(buffer)
	n, err := unix.Read(int(fd), buffer[:])
	if n > 0 {
		p.take(buffer[:n])
	}
	return n, err
}

// Drain returns once all that had been written has been taken.
func (p *Pump) Drain() {
	const maxPipeSize = 1 << 20
	_ = p.conn.Control(func(fd uintptr) { // It fails only once the file is closed.
		for total := 0; total < maxPipeSize; {
			n, _ := p.passOn(fd)
			if n <= 0 {
				return
			}
			total += n
		}
	})
}

// Between calls a function while nothing is being taken.
func (p *Pump) Between(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

// Close drains the file, and closes it.
func (p *Pump) Close() {
	p.closed.Store(true)
	p.Drain()
	CloseAll(p.file)
}

// OpenTerminal returns the two ends of a new terminal. Ours does not block.
func OpenTerminal(rows, columns uint16) (ours, theirs *os.File, _ error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	fd, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, wire.Errorf(wire.Invalid, "the sandbox has no terminal to give: %v", err)
	}
	ours = os.NewFile(uintptr(fd), "terminal")
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	err = errors.Join(
		err,
		unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0),
		unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}),
	)
	if err == nil {
		fd, err = unix.Open(fmt.Sprint("/dev/pts/", number), flags, 0)
	}
	if err != nil {
		CloseAll(ours)
		return nil, nil, wire.Errorf(wire.Invalid, "the sandbox has no terminal to give: %v", err)
	}
	return ours, os.NewFile(uintptr(fd), "terminal"), nil
}

// ResizeTerminal takes our end of a terminal.
func ResizeTerminal(ours *os.File, rows, columns uint16) error {
	raw, err := ours.SyscallConn() // Fd would make it block.
	if err != nil {
		return err
	}
	var resizeErr error
	err = raw.Control(func(fd uintptr) {
		resizeErr = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
	})
	return errors.Join(err, resizeErr)
}
