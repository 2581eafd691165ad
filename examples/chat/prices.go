package main

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/sandbind/sandbind/gateway"
)

// priceService stands for an API that needs a key. Code in a sandbox calls it through the gateway, which adds the key,
// so neither the code nor the model ever sees that.
type priceService struct {
	// host is its address as a sandbox knows it.
	host   string
	key    string
	server *http.Server
}

func startPriceService() (*priceService, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	s := &priceService{host: net.JoinHostPort(gateway.Localhost, port), key: rand.Text()}
	s.server = &http.Server{Handler: s, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = s.server.Serve(listener) }() // It returns at close.
	return s, nil
}

func (s *priceService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+s.key)) != 1 {
		http.Error(w, "Send the header Authorization: Bearer $PRICES_KEY", http.StatusUnauthorized)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintln(w, `{"pears": 2.40, "figs": 6.80, "apples": 1.90}`)
}

func (s *priceService) secret() gateway.Secret {
	return gateway.Secret{
		Name:    "PRICES_KEY",
		Hosts:   []string{s.host},
		Methods: []string{http.MethodGet},
		Value:   func(context.Context) (string, error) { return s.key, nil },
	}
}

func (s *priceService) close() { _ = s.server.Close() } // Its listener is all that it has.
