package toolkit

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"

	"github.com/sandbind/sandbind/providers"
)

var (
	pathParameter = parameter{
		name:     "path",
		kind:     text,
		about:    "The file's path, relative to the workspace.",
		required: true,
	}
	encodingParameter = parameter{
		name:  "encoding",
		kind:  text,
		about: "The file's encoding, such as windows-1252 or gbk. The default is UTF-8.",
	}
)

// aboutFile turns an error into a refusal, if it is the path's fault.
func aboutFile(name string, err error) error {
	isOutside := path.IsAbs(name) || strings.HasPrefix(name, "..")
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return refuse("%.200q does not exist.", name)
	case errors.Is(err, fs.ErrPermission):
		return refuse("%.200q may not be used so: permission denied.", name)
	case errors.Is(err, providers.ErrInvalid) && isOutside:
		return refuse(
			"%.200q cannot be used: this tool may be limited to the workspace. Give a relative path, or use code.",
			name,
		)
	case errors.Is(err, providers.ErrInvalid):
		return refuse(
			"%.200q cannot be used: it is a folder where a file is needed, or the other way round, or is no path.",
			name,
		)
	}
	return err
}

// statFile refuses a pipe or a device, which might never end.
func (c *call) statFile(ctx context.Context, name string) (providers.FileInfo, error) {
	info, err := c.lease.Stat(ctx, name)
	if err == nil && !info.Mode.IsRegular() {
		return info, refuse("%.200q is a folder or a special file.", name)
	}
	return info, aboutFile(name, err)
}

func (c *call) store(ctx context.Context, name string, content []byte, mode fs.FileMode) error {
	err := c.lease.WriteFile(ctx, name, content, mode)
	if errors.Is(err, providers.ErrCapacity) && providers.RetryAfter(err) == 0 {
		return refuse("The sandbox's disk is full.")
	}
	return aboutFile(name, err)
}
