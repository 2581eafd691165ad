package workspace

import (
	"context"
	"io"
)

// Storage keeps backups. Names are slash-separated, and otherwise hold only a-z, 0-9, '-' and '.'.
// It is safe for concurrent use, and every call sees the writes that have returned. It will not gain methods.
//
// [Folder], [Memory] and package blobstorage return one, and package agestorage encrypts one.
type Storage interface {
	// Put stores all of r durably, or if r fails, nothing.
	Put(ctx context.Context, name string, r io.Reader) error
	// Open streams what Put stored.
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	// List returns the whole names, in any order, that start with a prefix which ends in a slash.
	// Only [Backups.PruneAll] gives the empty prefix, for every name.
	List(ctx context.Context, prefix string) ([]string, error)
	// Delete succeeds if there is no such name.
	Delete(ctx context.Context, name string) error
}
