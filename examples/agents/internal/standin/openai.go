package standin

import (
	"fmt"
	"strconv"
)

// OpenAIReplies are a call of Python with [Cell], and then the answer "It is 42.", each in two pieces.
var OpenAIReplies = []string{
	chunk(`"role": "assistant", "tool_calls": [{"index": 0, "id": "c1", "type": "function", `+
		`"function": {"name": "run_python", "arguments": `+strconv.Quote(Cell[:20])+`}}]`) +
		chunk(`"tool_calls": [{"index": 0, "function": {"arguments": `+strconv.Quote(Cell[20:])+`}}]`) + done,
	chunk(`"role": "assistant", "content": "It is "`) + chunk(`"content": "42."`) + done,
}

const done = "data: [DONE]\n\n"

func chunk(delta string) string {
	return fmt.Sprintf("data: {\"id\": \"a\", \"choices\": [{\"index\": 0, \"delta\": {%s}}]}\n\n", delta)
}

// Pieces is a writer that shows where each write has ended.
type Pieces string

func (p *Pieces) Write(data []byte) (int, error) {
	if len(data) > 0 {
		*p += Pieces(data) + "|"
	}
	return len(data), nil
}
