package repo

import (
	"archive/tar"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// An archive is a gzipped tar of the manifest, the tree under files/, the checksums in the form that "sha256sum -z"
// prints, and perhaps its gaps. Earlier releases read the same format, so what they do not know is where they do not
// look: in entries' comments, and after the checksums.
const (
	archiveFormat = 1
	manifestName  = "manifest.json"
	filesPrefix   = "files/"
	checksumsName = "SHA256SUMS"
	gapsName      = "gaps.json"

	commentRecord = "comment"
	sparseComment = "sparse"
	linkComment   = "link " // and the file's first name
)

type archiveManifest struct {
	Format  int           `json:"format"`
	Tenant  string        `json:"tenant"`
	Session string        `json:"session"`
	Token   binding.Token `json:"token"`
	SavedAt time.Time     `json:"saved_at"`
	Entries int           `json:"entries"`
}

func checksumLine(sum []byte, name string) string {
	return fmt.Sprintf("%x  %s%s\x00", sum, filesPrefix, name)
}

// archiveHeader returns an item's header. Every name of a file is stored with the content, and if it is not the first,
// with a comment that gives firstName.
func archiveHeader(it tree.Item, firstName string) *tar.Header {
	header := tree.TarHeader(it)
	header.Name = filesPrefix + header.Name
	var comment string
	switch {
	case firstName != "":
		comment = linkComment + firstName
	case it.Sparse:
		comment = sparseComment
	default:
		return header
	}
	header.Format = tar.FormatPAX
	header.PAXRecords = map[string]string{commentRecord: comment}
	return header
}

// parseArchiveHeader is the reverse of archiveHeader. It refuses tar's own hard links, devices and every other kind.
func parseArchiveHeader(header *tar.Header) (tree.Item, error) {
	it := tree.Item{Name: header.Name, Mode: fs.FileMode(header.Mode).Perm(), ModTime: header.ModTime}
	comment := header.PAXRecords[commentRecord]
	it.Sparse = comment == sparseComment
	var kindErr error
	switch header.Typeflag {
	case tar.TypeReg:
		it.Size = header.Size
		if firstName, isLink := strings.CutPrefix(comment, linkComment); isLink {
			it.Target = firstName
		}
	case tar.TypeDir:
		it.Name = strings.TrimSuffix(it.Name, "/")
		it.Mode |= fs.ModeDir
	case tar.TypeSymlink:
		it.Mode |= fs.ModeSymlink
		it.Target = header.Linkname
	default:
		kindErr = fmt.Errorf("%w: %.200q is not a file, a folder or a symbolic link", tree.ErrDamaged, header.Name)
	}
	name, inTree := strings.CutPrefix(it.Name, filesPrefix)
	if kindErr != nil || !inTree {
		return tree.Item{}, errors.Join(kindErr, fmt.Errorf("it has the entry %.200q", it.Name))
	}
	it.Name = name
	return it, nil
}
