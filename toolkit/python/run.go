package python

import (
	"context"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"io/fs"
	"path"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/providers"
)

//go:embed runtime/*.py
var runtimeFiles embed.FS

// runtime returns the Python files that run cells, by name, and their digest.
var runtime = sync.OnceValues(func() (sources map[string]string, digest string) {
	sources = map[string]string{}
	names, _ := fs.Glob(runtimeFiles, "runtime/*.py") // Neither call can fail, in memory.
	for _, name := range names {
		source, _ := runtimeFiles.ReadFile(name)
		sources[path.Base(name)] = string(source)
	}
	sum := sha256.Sum256(wire.Encode(sources))
	return sources, hex.EncodeToString(sum[:8])
})

// loadAllowance is how long a cell may take beyond its timeout, to load variables and to stop.
const loadAllowance = 5 * time.Minute

// run has a cell run, and sends the runtime if the sandbox asks for it.
func run(ctx context.Context, s providers.Sandbox, cell wire.Cell, output *output) (wire.CellResult, error) {
	var runner guest.CellRunner = alone{s}
	s.As(&runner)
	opts := guest.Options{Output: output.add, MaxOutput: int64(cell.MaxOutput), Wait: cell.Timeout + loadAllowance}
	sources, digest := runtime()
	cell.Runtime = digest
	said, err := runner.RunCell(ctx, cell, opts)
	if wire.CodeOf(err) == wire.NoRuntime {
		cell.Sources = sources
		return runner.RunCell(ctx, cell, opts)
	}
	return said, err
}

// alone runs a cell that is part of no tool's call.
type alone struct{ sandbox providers.Sandbox }

func (a alone) RunCell(ctx context.Context, cell wire.Cell, opts guest.Options) (wire.CellResult, error) {
	opts.Stop = wire.StopCell
	opts.StopName = cell.Name
	said, err := guest.Do(ctx, a.sandbox, wire.RunCell, cell, opts)
	if err == nil && said.RestartID != "" {
		// If this fails, the next result tells of the restart too.
		_ = guest.CleanUp(ctx, a.sandbox, wire.Acknowledge, wire.Receipt{RestartID: said.RestartID})
	}
	return said, err
}
