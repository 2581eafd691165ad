// Package blobstorage keeps workspace backups in object storage, such as S3, Google Cloud Storage or Azure,
// through gocloud.dev/blob. It has been tested on that library's memory and file drivers only.
package blobstorage

import (
	"context"
	"errors"
	"io"

	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"

	"github.com/sandbind/sandbind/workspace"
)

// New returns a storage in the bucket, which stays the caller's to close. Use [blob.PrefixedBucket] to share one.
func New(bucket *blob.Bucket) workspace.Storage { return storage{bucket} }

type storage struct{ bucket *blob.Bucket }

func (s storage) Put(ctx context.Context, name string, r io.Reader) error {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	w, err := s.bucket.NewWriter(ctx, name, &blob.WriterOptions{ContentType: "application/octet-stream"})
	if err != nil {
		return err
	}
	if _, err := io.Copy(w, r); err != nil {
		abort() // or Close would commit what has arrived
		_ = w.Close()
		return err
	}
	return w.Close()
}

func (s storage) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	r, err := s.bucket.NewReader(ctx, name, nil)
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (s storage) List(ctx context.Context, prefix string) (names []string, err error) {
	objects := s.bucket.List(&blob.ListOptions{Prefix: prefix})
	for {
		object, err := objects.Next(ctx)
		if errors.Is(err, io.EOF) {
			return names, nil
		}
		if err != nil {
			return nil, err
		}
		names = append(names, object.Key)
	}
}

func (s storage) Delete(ctx context.Context, name string) error {
	if err := s.bucket.Delete(ctx, name); gcerrors.Code(err) != gcerrors.NotFound {
		return err
	}
	return nil
}
