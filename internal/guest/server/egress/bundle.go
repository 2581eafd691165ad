//go:build linux

package egress

import (
	"bytes"
	"path"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// systemBundles are where Linux's distributions keep their authorities.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

const maxBundle = 8 << 20

// WriteBundle returns a file with the system's authorities and a gateway's, or "" if no folder has room for it. The
// variables that name such a file replace the system's, so it must have both. own is the sandbox's SSL_CERT_FILE.
func WriteBundle(folders []string, own string, gateway wire.Gateway) string {
	var system []byte
	for _, file := range append([]string{own}, systemBundles...) {
		if content, err := disk.Read(file, maxBundle); err == nil {
			system = content
			break
		}
	}
	start := append(system, "\n# sandbind "+gateway.AuthorityID+"\n"...)
	for _, folder := range folders {
		file := path.Join(folder, "authorities.pem")
		if old, _ := disk.Read(
			file,
			2*maxBundle,
		); bytes.HasPrefix(old, start) &&
			bytes.HasSuffix(old, []byte("-----\n")) {
			return file
		}
		if disk.Replace(file, append(start, gateway.Authority...), 0o644) == nil {
			return file
		}
	}
	return ""
}
