//go:build unix

// Package testservers starts real PostgreSQL, PgBouncer and Redis servers on loopback, for this module's tests.
package testservers

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

// Password is the one that the servers started here ask for.
const Password = "hunter2-pass"

// Server is a running server, which ends with the test.
type Server struct {
	URL     string
	t       testing.TB
	dir     string
	port    string
	argv    []string
	ready   string // what its log says once it is ready
	process *exec.Cmd
	exited  chan struct{}
}

const nobody = 65534

func newServer(t testing.TB) *Server {
	s := &Server{t: t, dir: Must(os.MkdirTemp("", "sandbind-server-"))(t), port: freePort(t)}
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root
		OK(t, os.Chown(s.dir, nobody, nobody))
	}
	t.Cleanup(func() {
		s.signal(syscall.SIGQUIT)
		_ = os.RemoveAll(s.dir)
	})
	return s
}

func freePort(t testing.TB) string {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

func program(t testing.TB, name string) string {
	t.Helper()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name)
	if _, err := os.Stat("/usr/sbin/" + name); err == nil {
		found = append(found, "/usr/sbin/"+name)
	}
	if len(found) > 0 {
		return found[len(found)-1]
	}
	return NeedProgram(t, name)
}

func (s *Server) command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = s.dir
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

func (s *Server) write(name, text string) {
	OK(s.t, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o644))
}

// Start starts the server, again if it was killed, and waits until it is ready.
func (s *Server) Start() {
	s.t.Helper()
	name := filepath.Join(s.dir, "log")
	var output []byte
	for range 50 { // a killed PostgreSQL's children take a moment to leave
		log := Must(os.Create(name))(s.t)
		process := s.command(s.argv...)
		exited := make(chan struct{})
		process.Stdout = log
		process.Stderr = log
		OK(s.t, process.Start())
		OK(s.t, log.Close())
		s.process = process
		s.exited = exited
		go func() {
			_ = process.Wait()
			close(exited)
		}()
		Eventually(s.t, s.argv[0], func() bool {
			output, _ = os.ReadFile(name)
			return bytes.Contains(output, []byte(s.ready)) || !s.running()
		})
		if s.running() {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
	s.t.Fatalf("%s did not start:\n%s", s.argv[0], output)
}

func (s *Server) running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return s.process != nil
	}
}

// Kill ends the server with SIGKILL.
func (s *Server) Kill() { s.signal(syscall.SIGKILL) }

func (s *Server) signal(signal syscall.Signal) {
	if s.running() {
		if !strings.HasSuffix(s.argv[0], "postgres") {
			signal = syscall.SIGKILL
		}
		_ = s.process.Process.Signal(signal)
		<-s.exited
	}
}

// Postgres starts a server of the test's own, whose collation ignores case and punctuation at first.
func Postgres(t testing.TB) *Server {
	initdb := program(t, "initdb")
	s := newServer(t)
	s.write("password", Password)
	base := []string{
		initdb, "-D", "data", "-U", "sandbind", "-A", "scram-sha-256", "--pwfile", "password",
		"-N", "-E", "UTF8", "--no-locale",
	}
	withICU := s.command(append(base, "--locale-provider=icu", "--icu-locale=en-US-u-ka-shifted")...)
	if err := withICU.Run(); err != nil { // not every build has ICU
		if out, err := s.command(base...).CombinedOutput(); err != nil {
			t.Fatalf("initdb: %v\n%s", err, out)
		}
	}
	postgres := filepath.Join(filepath.Dir(initdb), "postgres")
	s.argv = []string{postgres, "-D", "data", "-h", "127.0.0.1", "-p", s.port, "-k", ""}
	s.ready = "ready to accept connections"
	s.URL = postgresURL(s.port)
	s.Start()
	return s
}

func postgresURL(port string) string {
	return "postgres://sandbind:" + Password + "@127.0.0.1:" + port + "/postgres?sslmode=disable"
}

// PostgresURL returns SANDBIND_TEST_POSTGRES_URL, or else starts a server.
func PostgresURL(t testing.TB) string {
	if url := os.Getenv("SANDBIND_TEST_POSTGRES_URL"); url != "" {
		return url
	}
	return Postgres(t).URL
}

// pgBouncerConfig takes the server's port, and then the pooler's own.
const pgBouncerConfig = `[databases]
* = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
`

// PgBouncer starts a transaction pooler, with fewer connections than its clients have, before a new server.
func PgBouncer(t testing.TB) *Server {
	bouncer := program(t, "pgbouncer")
	behind := Postgres(t)
	s := newServer(t)
	s.write("users", `"sandbind" "`+Password+`"`+"\n")
	s.write("ini", fmt.Sprintf(pgBouncerConfig, behind.port, s.port))
	s.argv = []string{bouncer, "ini"}
	s.ready = "process up"
	s.URL = postgresURL(s.port)
	s.Start()
	return s
}

// Redis starts a durable server of the test's own. Later settings override that.
func Redis(t testing.TB, settings ...string) *Server {
	redis := program(t, "redis-server")
	s := newServer(t)
	durable := []string{"--save", "", "--appendonly", "yes", "--appendfsync", "always"}
	argv := []string{redis, "--bind", "127.0.0.1", "--port", s.port, "--requirepass", Password}
	s.argv = slices.Concat(argv, durable, settings)
	s.ready = "Ready to accept connections"
	s.URL = "redis://:" + Password + "@" + s.Addr()
	s.Start()
	return s
}

// Addr returns the server's host and port.
func (s *Server) Addr() string { return "127.0.0.1:" + s.port }

// RedisURL returns SANDBIND_TEST_REDIS_URL, or else starts a server.
func RedisURL(t testing.TB) string {
	if url := os.Getenv("SANDBIND_TEST_REDIS_URL"); url != "" {
		return url
	}
	return Redis(t).URL
}

// RedisCluster starts three primaries, and returns their addresses.
func RedisCluster(t testing.TB) (addrs []string) {
	cli := func(args ...string) string {
		out, _ := exec.Command(program(t, "redis-cli"), append([]string{"-a", Password}, args...)...).CombinedOutput()
		return string(out)
	}
	var nodes []*Server
	for range 3 {
		node := Redis(t, "--cluster-enabled", "yes", "--cluster-port", freePort(t))
		nodes = append(nodes, node)
		addrs = append(addrs, node.Addr())
	}
	create := slices.Concat([]string{"--cluster", "create"}, addrs, []string{"--cluster-yes"})
	Contains(t, cli(create...), "All 16384 slots covered")
	for _, node := range nodes {
		Eventually(t, "the cluster", func() bool {
			return strings.Contains(cli("-p", node.port, "cluster", "info"), "cluster_state:ok")
		})
	}
	return addrs
}
