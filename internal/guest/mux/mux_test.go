package mux

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

var errCut = errors.New("cut")

// connect returns the host's end. The other calls serve for each stream.
func connect(t *testing.T, serve func(*Stream)) *Session {
	host := NewSession(nil)
	guest := NewSession(func(s *Stream) { go serve(s) })
	go func() { guest.Close(guest.Receive(host)) }()
	go func() { host.Close(host.Receive(guest)) }()
	t.Cleanup(func() { host.Close(errCut) })
	return host
}

func echo(s *Stream) {
	defer s.Close()
	_, _ = io.Copy(s, s)
}

func TestStreamsKeepTheirOwnBytes(t *testing.T) {
	host := connect(t, echo)
	var streams sync.WaitGroup
	for seed := range byte(50) {
		streams.Go(func() {
			sent := make([]byte, int(seed)*window/16+1)
			_, _ = rand.NewChaCha8([32]byte{seed}).Read(sent)
			s := host.Open()
			defer s.Close()
			go s.Write(sent) //nolint:errcheck // The read shows it.
			got := make([]byte, len(sent))
			_, err := io.ReadFull(s, got)
			Equal(t, "whether the echo is whole", err == nil && bytes.Equal(got, sent), true)
		})
	}
	streams.Wait()
	Equal(t, "streams left", len(host.streams), 0)
}

func TestAStreamThatIsNotReadHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := connect(t, echo)
		unread := host.Open()
		go unread.Write(make([]byte, 100*window)) //nolint:errcheck // It ends with the session.
		synctest.Wait()
		Equal(t, "bytes held", unread.incoming.Len(), window)

		other := host.Open()
		Must(io.WriteString(other, "hello"))(t)
		Equal(t, "the other's echo", string(Must(io.ReadAll(io.LimitReader(other, 5)))(t)), "hello")
	})
}

func TestACutSessionIsNoEndOfFile(t *testing.T) {
	host := connect(t, echo)
	s := host.Open()
	host.Close(errCut)
	Is(t, Err(s.Read(make([]byte, 1))), errCut)
}

func frame(kind byte, id uint32, size int) []byte {
	var data []byte
	if kind == kindData {
		data = make([]byte, size)
	}
	s := NewSession(nil)
	s.appendFrame(kind, id, size, data)
	return s.outgoing.Bytes()
}

func TestAPeerThatBreaksTheRulesIsRefused(t *testing.T) {
	for name, frames := range map[string][]byte{
		"it opens a stream":     frame(kindOpen, 2, 0),
		"a frame is too large":  frame(kindData, 1, maxData+1),
		"it exceeds its credit": bytes.Repeat(frame(kindData, 1, maxData), window/maxData+1),
		"it prints text":        []byte("Welcome to this sandbox!\n"),
	} {
		t.Run(name, func(t *testing.T) {
			host := NewSession(nil)
			host.Open()
			Is(t, host.Receive(bytes.NewReader(frames)), ErrProtocol)
		})
	}
}

func TestAPeerThatNeverReadsIsGivenUp(t *testing.T) {
	host := NewSession(nil)
	for range maxBacklog / headerSize {
		host.Ping()
	}
	Is(t, host.Err(), ErrProtocol)
}

func FuzzReceive(f *testing.F) {
	f.Add(
		slices.Concat(
			frame(kindData, 1, 3),
			frame(kindCredit, 1, window),
			frame(kindPing, 0, 0),
			frame(kindClose, 1, 0),
		),
	)
	f.Add(frame(kindData, 7, 1))
	f.Fuzz(func(t *testing.T, said []byte) {
		host := NewSession(nil)
		s := host.Open()
		unsent := host.outgoing.Len()
		host.Close(host.Receive(bytes.NewReader(said)))
		got, _ := io.ReadAll(s)
		if len(got) > min(window, len(said)) || len(host.streams) > 1 || s.credit > window {
			t.Errorf("%d bytes, %d streams and a credit of %d", len(got), len(host.streams), s.credit)
		}
		Equal(t, "bytes to send", host.outgoing.Len(), unsent)
	})
}
