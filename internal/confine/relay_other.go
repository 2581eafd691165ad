//go:build !linux

package confine

import (
	"context"
	"errors"
	"net"
)

// Only a jail has a network of its own, and there is none here.
func dialWithin(context.Context, listener) (net.Conn, error) { return nil, errors.ErrUnsupported }
