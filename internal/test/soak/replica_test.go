package soak

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/pgstore"
	"github.com/sandbind/sandbind/providers/docker"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/workspace"
)

func TestMain(m *testing.M) {
	Roles(map[string]func([]string) error{"replica": serve})
	os.Exit(m.Run())
}

// deployment is what all replicas share.
type deployment struct{ database, backups, namespace string }

func (d deployment) open(ctx context.Context) (*sandbind.Client, error) {
	pool, err := pgxpool.New(ctx, d.database)
	if err != nil {
		return nil, err
	}
	store, err := pgstore.New(ctx, pool, &pgstore.Options{Schema: strings.ReplaceAll(d.namespace, "-", "_")})
	if err != nil {
		return nil, err
	}
	provider, err := docker.New(docker.Config{Image: testdocker.Image})
	if err != nil {
		return nil, err
	}
	return sandbind.Open(ctx, sandbind.Config{
		Store:        store,
		Backups:      workspace.Backups{Storage: workspace.Folder(d.backups)},
		Provider:     provider,
		MaxPerTenant: users,
		Logger:       slog.New(slog.DiscardHandler),
		Extend: func(cfg *lifecycle.Config) {
			cfg.Namespace = d.namespace
			cfg.SweepInterval = 2 * time.Second
		},
	})
}

type request struct {
	Op      string
	Key, To sandbind.Key
	Message string
	Calls   []toolkit.Call
}

type reply struct {
	Results []toolkit.Result
	Error   string
	Retry   bool
	Stopped bool
}

// serve is a replica's process. It prints its address.
func serve(args []string) error {
	client, err := deployment{args[0], args[1], args[2]}.open(context.Background())
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var asked request
		var answer reply
		err := json.NewDecoder(r.Body).Decode(&asked)
		if err == nil {
			answer.Results, err = handle(r.Context(), client, asked)
		}
		if err != nil {
			failure, ok := errors.AsType[*sandbind.Error](err)
			answer.Error = err.Error()
			answer.Retry = ok && failure.Retry
			answer.Stopped = errors.Is(err, sandbind.ErrStopped)
		}
		_ = json.NewEncoder(w).Encode(answer)
	}))
}

func handle(ctx context.Context, client *sandbind.Client, r request) (results []toolkit.Result, err error) {
	switch r.Op {
	case "stop":
		return nil, client.Stop(ctx, r.Key)
	case "rewind":
		return nil, client.Rewind(ctx, r.Key, r.Message)
	case "fork":
		return nil, client.Fork(ctx, r.Key, r.Message, r.To)
	}
	err = client.Turn(ctx, r.Key, r.Message, func(ctx context.Context, t *sandbind.Turn) error {
		for _, call := range r.Calls {
			result, err := t.Call(ctx, call)
			if err != nil {
				return err
			}
			results = append(results, result)
		}
		return nil
	})
	return results, err
}

// replica is a process that can be killed and started again.
type replica struct {
	deployment
	process *exec.Cmd
	address atomic.Pointer[string]
}

func (r *replica) start(t *testing.T) {
	r.process = Child(t, "replica", r.database, r.backups, r.namespace)
	output := Must(r.process.StdoutPipe())(t)
	OK(t, r.process.Start())
	r.address.Store(new(strings.TrimSpace(Must(bufio.NewReader(output).ReadString('\n'))(t))))
}

func (r *replica) kill() {
	r.address.Store(nil)
	_ = r.process.Process.Kill()
	_ = r.process.Wait()
}

func (r *replica) ask(asked request) (answer reply) {
	address := r.address.Load()
	if address == nil {
		return reply{Error: "it is down", Retry: true}
	}
	body, _ := json.Marshal(asked)
	response, err := http.Post("http://"+*address, "application/json", bytes.NewReader(body))
	if err == nil {
		defer response.Body.Close()
		err = json.NewDecoder(response.Body).Decode(&answer)
	}
	if err != nil {
		return reply{Error: err.Error(), Retry: true}
	}
	return answer
}
