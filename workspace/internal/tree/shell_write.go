package tree

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
)

const (
	// cleanupTimeout bounds the removal of a staging folder after a failure.
	cleanupTimeout = 15 * time.Second
	// A sparse file is sent in parts of up to extentSize, which tree.sh writes at multiples of ddBlockSize.
	extentSize  = 1 << 20
	ddBlockSize = 4096
	// folderPieceSize is about how much of the folders' archive is held in memory at once.
	folderPieceSize = 1 << 20
)

func (f *shellFolder) adapt(p *Plan) { p.skipPaths(f.reservedIn(f.Path)) }

func (f *shellFolder) write(ctx context.Context, d diff, feed func(Visitor) error) error {
	stage := newStagingName()
	produce := func(_ context.Context, stream io.Writer) error {
		w := newStageWriter(stream, d)
		if err := feed(w.add); err != nil {
			return err
		}
		return w.close()
	}
	consume := func(ctx context.Context, stream io.Reader) error {
		answer := providers.NewOutputBuffer(100, 0)
		if err := f.run(ctx, stream, answer, "receive", stage); err != nil {
			return err
		}
		if answer.String() != "received\n" {
			return errors.New("the sandbox did not confirm the files: it needs /bin/sh and the GNU tools")
		}
		return nil
	}
	err := Pipeline(ctx, produce, consume)
	if err != nil && !errors.Is(err, ErrOutside) {
		// A script that was killed cannot remove its staging folder. If this fails too, a transfer does after a day.
		ctx, cancel := wait.CleanupContext(ctx, cleanupTimeout)
		defer cancel()
		_ = f.run(ctx, nil, nil, "discard", stage)
	}
	return err
}

// stageWriter writes the archive that tree.sh receives. Its layout lets the script use a number of processes that
// does not grow with the tree:
//
//	new/      entries that one mv puts at the top of the tree
//	merge/    entries under folders that exist
//	parts/    the data of sparse files, which the lists "extents" and "sparse" assemble
//	unlock    folders to make writable
//	remove    entries to remove
//	folders/  pieces of an archive that sets the folders' modes and times, when all else is in place
//	end       an empty file, which shows that the stream is whole
type stageWriter struct {
	diff  diff
	tar   *TarWriter
	lists map[string]*bytes.Buffer // of arguments, each ending in NUL
	// folders are those whose modes or times must be set.
	folders   Items
	partCount int
	extentBuf []byte
}

func newStageWriter(w io.Writer, d diff) *stageWriter {
	return &stageWriter{diff: d, tar: NewTarWriter(w), lists: map[string]*bytes.Buffer{}}
}

func (w *stageWriter) addToList(name string, args ...any) {
	if w.lists[name] == nil {
		w.lists[name] = &bytes.Buffer{}
	}
	for _, arg := range args {
		fmt.Fprintf(w.lists[name], "%v\x00", arg)
	}
}

// stagedName returns an entry's name in the archive.
func (w *stageWriter) stagedName(name string) string {
	if top, _, _ := strings.Cut(name, "/"); w.diff.existing.HasFolder(top) {
		return "merge/" + name
	}
	return "new/" + name
}

// add is a [Visitor].
func (w *stageWriter) add(it Item, content io.Reader) error {
	if it.Mode.IsDir() {
		if there := w.diff.existing.Find(it.Name); there != nil {
			w.updateFolder(it, *there)
			return nil
		}
		w.folders = append(w.folders, it)
		it.Mode |= 0o700 // it gets its own mode once it is full
	}
	it.Name = w.stagedName(it.Name)
	if it.IsHardLink() {
		it.Target = w.stagedName(it.Target)
	}
	if it.Sparse && it.HasContent() {
		return w.addSparse(it, content)
	}
	return w.tar.Add(it, content)
}

// updateFolder has the script open up a folder that exists, and set its attributes afterwards, as far as is needed.
func (w *stageWriter) updateFolder(it, there Item) {
	mustUnlock := !there.ownerHasFullAccess() && !there.unwritable
	if mustUnlock {
		w.addToList("unlock", "./"+it.Name)
	}
	mustSetTime := w.diff.mirror && !there.foreign
	if mustUnlock || mustSetTime || there.Mode != it.Mode {
		w.folders = append(w.folders, it)
	}
}

// addSparse sends only the blocks that have data. tar's own sparse format would need to list them beforehand.
func (w *stageWriter) addSparse(it Item, content io.Reader) error {
	if w.extentBuf == nil {
		w.extentBuf = make([]byte, extentSize)
	}
	modTime := cmp.Or(it.ModTime, time.Now()).UTC().Format("2006-01-02 15:04:05.000000000Z")
	w.addToList("sparse", it.Size, fmt.Sprintf("%o", it.Mode.Perm()), modTime, it.Name)
	if err := w.tar.AddData(it.Name, nil); err != nil {
		return err
	}
	return eachExtent(it, content, w.extentBuf, func(offset int64, data []byte) error {
		part := fmt.Sprint("parts/", w.partCount)
		w.partCount++
		w.addToList("extents", part, offset/ddBlockSize, it.Name)
		return w.tar.AddData(part, data)
	})
}

func (w *stageWriter) close() error {
	for _, it := range w.diff.readOnlyParents {
		w.addToList("unlock", "./"+it.Name)
		w.folders = append(w.folders, it)
	}
	for _, name := range w.diff.removals {
		w.addToList("remove", "./"+name)
	}
	for _, name := range slices.Sorted(maps.Keys(w.lists)) {
		if err := w.tar.AddData(name, w.lists[name].Bytes()); err != nil {
			return err
		}
	}
	if err := w.addFolders(); err != nil {
		return err
	}
	if err := w.tar.AddData("end", nil); err != nil {
		return err
	}
	return w.tar.Close()
}

// addFolders writes the archive of the folders' attributes. Inner ones go first, since a mode may bar the way to them.
func (w *stageWriter) addFolders() error {
	if len(w.folders) == 0 {
		return nil
	}
	var piece bytes.Buffer
	pieceCount := 0
	flush := func() error {
		err := w.tar.AddData(fmt.Sprintf("folders/%06d", pieceCount), piece.Bytes())
		piece.Reset()
		pieceCount++
		return err
	}
	inner := tar.NewWriter(&piece)
	w.folders.Sort()
	for _, it := range slices.Backward(w.folders) {
		if piece.Len() > folderPieceSize {
			if err := flush(); err != nil {
				return err
			}
		}
		it.Name = "./" + it.Name
		if err := inner.WriteHeader(TarHeader(it)); err != nil {
			return err
		}
	}
	if err := inner.Close(); err != nil {
		return err
	}
	return flush()
}
