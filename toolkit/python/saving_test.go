package python_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/sandbind/sandbind/internal/providerkit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/e2b/e2btest"
	"github.com/sandbind/sandbind/toolkit/python"
)

func (s *session) flush() { OK(s, python.Flush(s.Context(), s.lease)) }

func TestASuspendSavesTheLastCell(t *testing.T) {
	testproviders.On(t, []string{"local", "docker", "kubernetes", "daytona"}, func(t *testing.T, p providers.Provider) {
		s := newSession(t, p, systemPython)
		// By itself, this would be saved only after half a minute.
		s.run(
			"import time\nclass Slow:\n    def __reduce__(self): time.sleep(0.5); return int, ()\ntotal, slow = 1, Slow()",
		)
		s.flush()
		s.shell(`sed -i 's/"seconds": [0-9.]*/"seconds": 9/' .sandbind/python/variables.json`)
		s.run("total = 2")
		s.sleep()
		Equal(t, "whether it is called old", s.want("total", "→2").Restart.Stale, false)
	})
}

func TestAnOldSaveIsNeverCalledCurrent(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]string{
		"the disk is full":        "cat /dev/zero >big.bin; cat /dev/zero >small.bin",
		"the folder is read-only": "chmod a-w .sandbind/python .sandbind/python/*",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			NeedBubblewrap(t)
			emulator := Must(e2btest.New(e2btest.Config{DiskSize: 8 << 20}))(t)
			t.Cleanup(func() { OK(t, emulator.Close()) })
			s := newSession(t, Must(e2b.New(emulator.ClientConfig()))(t), systemPython)
			s.run("total = 1")
			s.flush()
			s.shell(spoil)
			first := s.run("total = 2")
			s.flush()
			second := s.run("__import__('time').sleep(0.2)")
			Contains(t, fmt.Sprint(first.Unsaved, second.Unsaved), "*:", "fail")
			s.kill(false)
			Equal(t, "whether it is called old", s.want("total", "→1").Restart.Stale, true)
		})
	}
}

func TestOurFolderIsRemoved(t *testing.T) {
	t.Parallel()
	s := newSession(t, testproviders.New(t, "local"), systemPython)
	s.run("total = 1")
	s.flush()
	s.shell("rm -r .sandbind")
	s.run("total = 2")
	s.sleep()
	s.want("total", "→2")
	s.flush()
	s.shell("rm -r .sandbind")
	s.sleep()
	Contains(t, s.run("").Restart.Missing["*"], "was removed")
}

func TestAChangedFileIsNoVariable(t *testing.T) {
	t.Parallel()
	s := newSession(t, testproviders.New(t, "local"), systemPython)
	s.run("city = 'Bonn'")
	s.sleep()
	s.shell("find . -type f -exec sed -i s/Bonn/Bern/ {} +")
	Contains(t, s.run("").Restart.Missing["city"], "has been changed")
}

func TestWhatCannotBeSavedIsToldInTime(t *testing.T) {
	t.Parallel()
	s := newSession(t, testproviders.New(t, "local"), systemPython)
	unsaved := func(code string) string {
		r := Must(python.Run(t.Context(), s.lease, python.Cell{Code: code, MaxSaved: 1 << 20}))(t)
		s.flush()
		return fmt.Sprint(r.Unsaved)
	}
	const tooLarge = ":the variables are over the limit on what is saved]"
	Equal(t, "at once", unsaved("large = bytes(2 << 20)"), "map[large"+tooLarge)
	unsaved("rows = [str(n) for n in range(300_000)]; numbers = (n for n in rows); small = 1")
	Equal(t, "after a save", unsaved("__import__('time').sleep(0.2)"), "map[rows"+tooLarge)
	Equal(t, "again", unsaved("small"), "map[]")

	unsaved(
		"import os\nclass Moody:\n    def __reduce__(self): return os._exit(1) if os.path.exists('bad') else (int, ())\n" +
			"moody = Moody(); open('bad', 'w').close()",
	)
	Contains(t, unsaved("__import__('time').sleep(0.2); os.remove('bad')"), "moody:saving it took too much")
	s.sleep()
	s.want("moody, small", "→(0, 1)")
}

func TestARestartIsToldThoughItsFirstResultReachedNobody(t *testing.T) {
	t.Parallel()
	s := newSession(t, testproviders.New(t, "local"), systemPython)
	s.run("numbers = (n for n in range(3))")
	s.sleep()
	ctx, cancel := context.WithCancel(t.Context())
	stop := providerkit.WriterFunc(func(p []byte) (int, error) {
		cancel()
		return len(p), nil
	})
	_, err := python.Run(ctx, s.lease, python.Cell{Code: "print()\nwhile True: pass", Output: stop})
	Is(t, err, context.Canceled)
	s.sleep()
	Contains(t, s.run("").Restart.Missing["numbers"], "generator")
}

func TestASecretIsNeitherSavedNorShown(t *testing.T) {
	t.Parallel()
	s := newSession(t, testproviders.New(t, "local"), systemPython)
	s.nextTurn(func() {}, lifecycle.WithEnvVars(map[string]string{"API_TOKEN": "sk-first-123", "REGION": "eu"}))
	s.want(`import os, numpy
from os import environ
headers = {'Authorization': 'Bearer ' + environ['API_TOKEN']}
def call(token=environ['API_TOKEN']): pass
wide, raw = numpy.array([environ['API_TOKEN']] * 9999), bytes(99_999) + environ['API_TOKEN'].encode()
environ['COPY'], region = headers['Authorization'], environ['REGION']`, "→")

	s.nextTurn(func() {}, lifecycle.WithEnvVars(map[string]string{"API_TOKEN": "sk-second-456"}))
	const masked = "Bearer [secret API_TOKEN]"
	s.want("text = headers['Authorization']; os.system('echo $COPY'); text", masked+"\n→'"+masked+"'")
	r := s.run("from IPython.display import HTML; display(HTML(text)); raise ValueError(text)")
	Equal(t, "a display and an error", r.Displays[0].HTML+r.Exception.Message, masked+masked)
	s.flush()
	s.want(
		`os.system("grep -rlsD skip -e 'sk-firs[t]' -e 's...k...-...f' . /var/tmp /proc/%d/environ" % os.getpid())`,
		"→256",
	)

	s.sleep()
	missing := s.want("region, 'API_TOKEN' in environ", "→('eu', False)").Restart.Missing
	for _, name := range []string{"headers", "call", "wide", "raw", "text", "os.environ['COPY']"} {
		Contains(t, missing[name], "the secret API_TOKEN")
	}
}

func TestASecretIsFoundWhenQuotedOrCutShort(t *testing.T) {
	t.Parallel()
	s := newSession(t, testproviders.New(t, "local"), systemPython)
	s.nextTurn(func() {}, lifecycle.WithEnvVars(map[string]string{
		"PEM":        "first line\n'second' \"line\"",
		"KEY":        strings.Repeat("0123456789", 7),
		"AWS_REGION": "us-east-1",
	}))
	s.want(`import os, sys, json, pandas
quoted, regions = json.dumps(os.environ['PEM']), ['us-east-1']
sys.path.append('https://' + os.environ['KEY'])
print(quoted); os.environ['PEM']`, "\"[secret PEM]\"\n→'[secret PEM]'")
	Contains(t, s.run("pandas.Series([os.environ['KEY']])").Value, "0    [secret KEY]...")
	s.sleep()
	missing := s.want("regions", "→['us-east-1']").Restart.Missing
	Contains(t, missing["quoted"]+missing["an entry of sys.path"], "the secret PEM", "the secret KEY")
}

func TestALargeFrameIsSavedUnderTheMemoryLimit(t *testing.T) {
	t.Parallel()
	// At the full size, this is the default limit.
	size := Scale(200, 500)
	p := testproviders.New(t, "docker")
	for name, frame := range map[string]string{
		"numbers": "pd.DataFrame(np.random.default_rng(0).random((%d * 12_500, 10)))",
		"text":    "pd.DataFrame({'id': [f'customer-{n:015}' for n in range(%d * 12_300)]})",
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t, p, providers.Spec{Options: docker.Options{Memory: int64(size) << 30 / 500}})
			b.want(
				"import pandas as pd, numpy as np; unsavable = (n for n in 'a'); frame = "+fmt.Sprintf(frame, size),
				"→",
			)
			const digest = "len(frame), frame.iloc[::1000].to_csv().__hash__()"
			before := b.run(digest).Value
			OK(t, python.Flush(t.Context(), b))
			b.want("next(unsavable)", "→'a'")
			names, reasons := b.restart()
			Equal(t, fmt.Sprint("what is missing: ", reasons), names, "unsavable")
			Equal(t, "the frame", strings.TrimSpace(b.run(digest).Value), before)
		})
	}
}
