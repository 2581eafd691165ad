package blobstorage_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"gocloud.dev/blob/fileblob"
	"gocloud.dev/blob/memblob"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/workspace"
	"github.com/sandbind/sandbind/workspace/blobstorage"
)

func TestStorageContract(t *testing.T) {
	ctx := t.Context()
	for _, s := range []workspace.Storage{
		blobstorage.New(memblob.OpenBucket(nil)), blobstorage.New(Must(fileblob.OpenBucket(t.TempDir(), nil))(t)), workspace.Folder(t.TempDir() + "/new"),
	} {
		Equal(t, "names", len(Must(s.List(ctx, "a/"))(t)), 0)
		OK(t, s.Put(ctx, "a/b/one", strings.NewReader("whole")))
		OK(t, s.Put(ctx, "ab/other", strings.NewReader("")))
		for _, name := range []string{"a/b/one", "a/b/two"} {
			Is(
				t,
				s.Put(ctx, name, io.MultiReader(strings.NewReader("cut"), iotest.ErrReader(io.ErrClosedPipe))),
				io.ErrClosedPipe,
			)
		}
		Equal(t, "names", fmt.Sprint(Must(s.List(ctx, "a/"))(t)), "[a/b/one]")
		object := Must(s.Open(ctx, "a/b/one"))(t)
		Equal(t, "content", string(Must(io.ReadAll(object))(t)), "whole")
		OK(t, object.Close())
		OK(t, s.Delete(ctx, "a/b/one"))
		OK(t, s.Delete(ctx, "a/b/one"))
		Equal(t, "names", len(Must(s.List(ctx, "a/"))(t)), 0)
	}
}

func ExampleNew() {
	bucket := memblob.OpenBucket(nil) // or blob.OpenBucket(ctx, "s3://my-bucket")
	defer bucket.Close()
	backups := workspace.Backups{Storage: blobstorage.New(bucket)}
	fmt.Println(backups.EraseTenant(context.Background(), "acme"))
	// Output: <nil>
}
