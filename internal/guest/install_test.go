package guest

import (
	"bytes"
	"debug/elf"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandbind/sandbind/internal/guest/build/sources"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestTheProgramsAreBuiltFromTheseSources(t *testing.T) {
	built := strings.TrimSpace(string(Must(os.ReadFile("bin/sources"))(t)))
	if Must(sources.Digest())(t) != built {
		t.Error("the guest's sources have changed: run go generate ./internal/guest")
	}
}

func TestTheProgramsAreSmallAndStatic(t *testing.T) {
	if size := len(amd64) + len(arm64); size > 4<<20 {
		t.Errorf("they add %d bytes to a user's binary", size)
	}
	for name, machine := range map[string]elf.Machine{"Linux x86_64": elf.EM_X86_64, "Linux aarch64": elf.EM_AARCH64} {
		program := Must(elf.NewFile(bytes.NewReader(programs[name]())))(t)
		Equal(t, "the machine", program.Machine, machine)
		needsLoader := slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
		Equal(t, "whether it needs a loader", needsLoader, false)
	}
}
