// The release's manual uses these packages and names without declaring them.
package manual

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"filippo.io/age"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/conformance"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/otelsandbind"
	"github.com/sandbind/sandbind/pgstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona"
	"github.com/sandbind/sandbind/providers/docker"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/sqlitestore"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/mcp"
	"github.com/sandbind/sandbind/toolkit/preview"
	"github.com/sandbind/sandbind/toolkit/process"
	"github.com/sandbind/sandbind/toolkit/python"
	"github.com/sandbind/sandbind/usage"
	"github.com/sandbind/sandbind/workspace"
	"github.com/sandbind/sandbind/workspace/agestorage"
)

var (
	ctx                                                                  context.Context
	err                                                                  error
	cfg                                                                  lifecycle.Config
	m                                                                    *lifecycle.Manager
	lease                                                                *lifecycle.Lease
	key, branch                                                          binding.Key
	store                                                                binding.Store
	provider                                                             providers.Provider
	backups                                                              workspace.Backups
	kit                                                                  *toolkit.Kit
	token                                                                binding.Token
	db                                                                   *sql.DB
	w                                                                    http.ResponseWriter
	r                                                                    *http.Request
	server                                                               *http.Server
	app                                                                  http.Handler
	sigterm                                                              chan os.Signal
	first, next                                                          time.Time
	userID, conversationID, messageID, callID, name, tenant, dir, secret string
	arguments, newKey, oldKey                                            []byte
)

func must[T any](T, error) T                           { panic("") }
func authenticate(*http.Request) (binding.Key, error)  { panic("") }
func runAgent(context.Context, *lifecycle.Lease) error { panic("") }
func newToken(binding.Key) string                      { panic("") }
func freshTable(*testing.T) string                     { panic("") }
func open(*testing.T, string) binding.Store            { panic("") }
