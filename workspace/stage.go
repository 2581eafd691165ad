package workspace

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
)

// stageWriter writes the archive that tree.sh receives, so that the processes it starts do not grow with the tree:
//
//	new/      entries that one mv puts at the top of the tree
//	merge/    entries under folders that exist
//	parts/    the data of sparse files, which the lists "extents" and "sparse" assemble
//	unlock    folders to make writable
//	remove    entries to remove
//	folders/  pieces of an archive that sets the folders' modes and times, when all else is in place
//	end
type stageWriter struct {
	difference
	tar   *tarWriter
	lists map[string]*bytes.Buffer // of arguments, each ending in NUL
	// folders are those whose modes or times must be set.
	folders tree
	parts   int
	block   []byte
}

func newStageWriter(w io.Writer, d difference) *stageWriter {
	return &stageWriter{difference: d, tar: newTarWriter(w), lists: map[string]*bytes.Buffer{}}
}

func (w *stageWriter) list(name string, args ...any) {
	w.lists[name] = cmp.Or(w.lists[name], &bytes.Buffer{})
	for _, arg := range args {
		fmt.Fprintf(w.lists[name], "%v\x00", arg)
	}
}

func (w *stageWriter) staged(name string) string {
	if top, _, _ := strings.Cut(name, "/"); w.existing.hasFolder(top) {
		return "merge/" + name
	}
	return "new/" + name
}

func (w *stageWriter) add(it item, content io.Reader) error {
	if it.mode.IsDir() {
		there := w.existing.find(it.name)
		unlock := there != nil && there.mode&0o700 != 0o700 && !there.sealed
		if unlock {
			w.list("unlock", "./"+it.name)
		}
		if there == nil || there.mode != it.mode || unlock || w.exact && !there.foreign {
			w.folders = append(w.folders, it)
		}
		it.mode |= 0o700
		if there != nil {
			return nil
		}
	}
	it.name = w.staged(it.name)
	if it.isHardLink() {
		it.target = w.staged(it.target)
	}
	if it.sparse && it.hasContent() {
		return w.addSparse(it, content)
	}
	return w.tar.add(it, content)
}

// addSparse sends only the blocks that have data, since a tar header would need to list them beforehand.
func (w *stageWriter) addSparse(it item, content io.Reader) error {
	if w.block == nil {
		w.block = make([]byte, 1<<20)
	}
	modTime := cmp.Or(it.modTime, time.Now()).UTC().Format("2006-01-02 15:04:05.000000000Z")
	w.list("sparse", it.size, fmt.Sprintf("%o", it.mode.Perm()), modTime, it.name)
	if err := w.tar.addData(it.name, nil); err != nil {
		return err
	}
	return eachExtent(it, content, w.block, func(offset int64, data []byte) error {
		part := fmt.Sprint("parts/", w.parts)
		w.parts++
		w.list("extents", part, offset/4096, it.name)
		return w.tar.addData(part, data)
	})
}

func (w *stageWriter) close() error {
	for _, it := range w.held {
		w.list("unlock", "./"+it.name)
	}
	w.folders = append(w.folders, w.held...)
	w.folders.sort()
	for _, name := range w.removals {
		w.list("remove", "./"+name)
	}
	for _, name := range slices.Sorted(maps.Keys(w.lists)) {
		if err := w.tar.addData(name, w.lists[name].Bytes()); err != nil {
			return err
		}
	}
	return cmp.Or(w.addFolders(), w.tar.addData("end", nil), w.tar.close())
}

// addFolders puts a folder after those that it holds, whose way its mode might bar.
func (w *stageWriter) addFolders() error {
	var piece bytes.Buffer
	inner := tar.NewWriter(&piece)
	pieces := 0
	for i, it := range slices.Backward(w.folders) {
		it.name = "./" + it.name
		err := inner.WriteHeader(headerOf(it))
		if err == nil && i == 0 {
			err = inner.Close()
		}
		if err == nil && (i == 0 || piece.Len() > 1<<20) {
			err = w.tar.addData(fmt.Sprintf("folders/%06d", pieces), piece.Bytes())
			piece.Reset()
			pieces++
		}
		if err != nil {
			return err
		}
	}
	return nil
}
