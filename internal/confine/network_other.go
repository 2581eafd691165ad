//go:build !linux

package confine

import (
	"context"
	"errors"
	"net"
	"os"
)

// Only a jail has a network of its own, and there is none here.

func dialWithin(context.Context, listener) (net.Conn, error) { return nil, errors.ErrUnsupported }

func (Jail) runningNetwork() *network { return nil }

func (Jail) lockStarts() (*os.File, error) { return nil, errors.ErrUnsupported }
