package gateway

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"math/big"
	"net"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/cache"
)

// authority signs for the hosts whose HTTPS the gateway reads. Only sandboxes trust it.
type authority struct {
	key         *ecdsa.PrivateKey
	certificate *x509.Certificate
	pem         string

	mu     sync.Mutex
	leaves cache.Cache[string, *tls.Certificate]
}

// newAuthority gives the same subject and key for the same secret, so a process that trusts one replica's certificate
// trusts every other's signatures.
func newAuthority(secret []byte) (*authority, error) {
	scalar, err := hkdf.Key(sha256.New, secret, nil, "gateway authority", 32)
	if err != nil {
		return nil, err
	}
	scalar[0] &= 0x7f // This keeps it below the curve's order.
	a := &authority{leaves: cache.Cache[string, *tls.Certificate]{Limit: 1000}}
	a.key, err = ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		SerialNumber:          big.NewInt(1),
		Subject:               pkix.Name{CommonName: "sandbind gateway"},
		NotBefore:             time.Unix(0, 0),
		NotAfter:              time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, a.key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	a.pem = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	a.certificate, err = x509.ParseCertificate(der)
	return a, err
}

// id is the same on every replica, as the certificate's own bytes are not.
func (a *authority) id() string { return hex.EncodeToString(a.certificate.SubjectKeyId) }

// leaf returns a certificate for a host. It has the key identifiers that Python 3.13 insists on.
func (a *authority) leaf(host string) (*tls.Certificate, error) {
	const day = 24 * time.Hour
	a.mu.Lock()
	cached, ok := a.leaves.Get(host)
	a.mu.Unlock()
	if ok && time.Until(cached.Leaf.NotAfter) > 7*day {
		return cached, nil
	}

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"sandbind gateway"}},
		SubjectKeyId:          []byte(rand.Text()[:20]),
		NotBefore:             time.Now().Add(-7 * day), // A sandbox's clock may have stood still while it slept.
		NotAfter:              time.Now().Add(30 * day),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	if address := net.ParseIP(host); address != nil {
		template.IPAddresses = []net.IP{address}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	leaf := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: template}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.leaves.Put(host, leaf)
	return leaf, nil
}
