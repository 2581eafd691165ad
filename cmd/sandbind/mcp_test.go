package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	protocol "github.com/mark3labs/mcp-go/mcp"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
)

func TestMCPOnStdio(t *testing.T) {
	Slow(t)
	c := newProcessCLI(t)
	NeedGNUTools(t)
	c.fails(2, "mcp"+inChat+"--tools bash", "no tool", "read_file")
	server := Child(t, "cli", "mcp", "--tenant", "acme", "--session", "chat", "--tools", "shell")
	stdin := Must(server.StdinPipe())(t)
	desktop := client.NewClient(transport.NewIO(Must(server.StdoutPipe())(t), stdin, Must(server.StderrPipe())(t)))
	OK(t, server.Start())
	OK(t, desktop.Start(t.Context()))
	hello := protocol.InitializeRequest{Params: protocol.InitializeParams{ProtocolVersion: "2025-06-18"}}
	Must(desktop.Initialize(t.Context(), hello))(t)
	tools := Must(desktop.ListTools(t.Context(), protocol.ListToolsRequest{}))(t).Tools
	Contains(t, tools[len(tools)-1].Description, "The programs include")
	request := protocol.CallToolRequest{
		Params: protocol.CallToolParams{
			Name:      "shell",
			Arguments: map[string]any{"command": "echo hi | tee note"},
		},
	}
	result := Must(desktop.CallTool(t.Context(), request))(t)
	Contains(t, result.Content[0].(protocol.TextContent).Text, "hi\n[Exit code 0.]")
	OK(t, stdin.Close())
	OK(t, server.Wait())
	Equal(t, "the file", c.out("exec"+inChat+"cat note"), "hi\n")

	// The other commands find the checkpoint, with no config file.
	sandboxes := filepath.Join(os.Getenv("SANDBIND_HOME"), "sandboxes")
	provider := testproviders.Local(t, sandboxes, !HaveBubblewrap())
	for info := range provider.List(t.Context(), nil) {
		OK(t, provider.Delete(t.Context(), info.ID))
	}
	Equal(t, "the file after a loss", c.out("exec"+inChat+"cat note"), "hi\n")
}
