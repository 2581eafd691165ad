package toolkit_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/sandbind/sandbind/internal/providerkit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/process"
	"github.com/sandbind/sandbind/toolkit/python"
)

// shadowAll fills the folder $0 with a namesake of each system program, which does nothing but leave its name,
// and with broken namesakes of the libraries that those programs load.
const shadowAll = `PATH=/usr/bin:/bin LD_LIBRARY_PATH=
mkdir -p "$0" && cd "$0" && printf '#!/bin/sh\necho "$0" >>/var/tmp/shadows\n' >.shadow && chmod 755 .shadow || exit
for name in base64 bash cat chmod date dd env find flock grep head kill ls mkdir mkfifo mktemp mv printf readlink rm \
	sed setsid sh sleep sort stat tail tr truncate wc xargs; do ln -s .shadow $name; done
touch libacl.so.1 libpcre2-8.so.0 libselinux.so.1`

func TestAUsersProgramsAndSettingsChangeNothingOfOurs(t *testing.T) {
	NeedProgram(t, "/usr/bin/python3")
	testproviders.On(t, testproviders.Usual, func(t *testing.T, p providers.Provider) {
		ctx := t.Context()
		env := map[string]string{
			"PATH": "/var/tmp/bin:/usr/bin:/bin", "LD_LIBRARY_PATH": "/var/tmp/bin",
			"QUOTING_STYLE": "c", "POSIXLY_CORRECT": "1", "CDPATH": "/usr",
		}
		s := Must(p.Connect(ctx, Must(p.Create(ctx, providers.Spec{Env: env}))(t).ID))(t)
		run := func(cmd providers.Command) string {
			var out strings.Builder
			cmd.Stdout, cmd.Stderr = &out, &out
			Must(s.Exec(ctx, cmd))(t)
			return out.String()
		}
		install := func(folder, user string) {
			cmd := providers.Command{Args: []string{"/bin/sh", "-c", shadowAll, folder}, User: user}
			Equal(t, "installing in "+folder, run(cmd), "")
		}
		install("/var/tmp/bin", "")
		install(".local/bin", "")
		if Must(p.Identity(ctx))(t).Kind == "docker" {
			install("/usr/local/bin", "root") // where pip installs on a hosted service
		}

		OK(t, s.Write(ctx, "dir/file", strings.NewReader("content"), 0o644))
		file := Must(s.Open(ctx, "dir/file"))(t)
		Equal(t, "the file", string(Must(io.ReadAll(file))(t)), "content")
		OK(t, file.Close())
		Equal(t, "the listing", len(Must(s.ReadDir(ctx, "dir"))(t)), 1)
		OK(t, s.RemoveAll(ctx, "dir"))
		Is(t, Err(s.Stat(ctx, "dir")), fs.ErrNotExist)
		Equal(t, "the output", run(providers.Command{Shell: "/bin/cat", Stdin: strings.NewReader("in")}), "in")

		cancelled, cancel := context.WithCancel(ctx)
		defer cancel()
		onOutput := providerkit.WriterFunc(func(p []byte) (int, error) {
			cancel()
			return len(p), nil
		})
		_, err := s.Exec(cancelled, providers.Command{Shell: "echo; /bin/sleep 600", Stdout: onOutput})
		Is(t, err, context.Canceled)

		port := testproviders.FreePort(t)
		server := []string{"/usr/bin/python3", "-m", "http.server", "-b", "127.0.0.1", fmt.Sprint(port)}
		Must(process.Start(ctx, s, "web", process.Spec{Args: server, Service: true}))(t)
		OK(t, process.WaitForPort(ctx, s, port))
		var dialer providers.PortDialer
		if s.As(&dialer) {
			OK(t, Must(dialer.DialPort(ctx, port))(t).Close())
		}
		Equal(t, "the service", Must(process.Stop(ctx, s, "web", 0))(t).State, process.Stopped)

		paths := env["PATH"] + " " + env["LD_LIBRARY_PATH"] + "\n"
		Must(process.Start(ctx, s, "echo", process.Spec{Shell: "echo $PATH $LD_LIBRARY_PATH"}))(t)
		Must(process.Wait(ctx, s, "echo"))(t)
		Equal(t, "the process's paths", string(Must(process.Read(ctx, s, "echo", 0))(t).Data), paths)

		const printPaths = "import os; print(os.environ['PATH'], os.environ['LD_LIBRARY_PATH'])"
		cell := python.Cell{Program: "/usr/bin/python3", Code: printPaths}
		Equal(t, "the cell's paths", Must(python.Run(ctx, s, cell))(t).Output, paths)
		OK(t, python.Flush(ctx, s))
		Equal(t, "the namesakes that ran", run(providers.Command{Shell: "/bin/cat /var/tmp/shadows 2>/dev/null"}), "")
	})
}

func TestAUsersOwnTimeoutDoesNotReplaceShellCommands(t *testing.T) {
	h := newHost(t, testproviders.New(t, "local"), toolkit.Config{})
	h.lease.Release()
	path := map[string]string{"PATH": "/workspace/bin:/usr/bin:/bin"}
	h.lease = Must(h.Acquire(t.Context(), chat, lifecycle.WithEnvVars(path)))(t)
	OK(t, h.lease.Write(t.Context(), "bin/timeout", strings.NewReader("#!/bin/sh\n"), 0o755))
	Contains(t, h.shell("echo $((6 * 7))").Text, "42")
}
