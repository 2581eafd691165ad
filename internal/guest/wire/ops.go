package wire

import (
	"encoding/json"
	"errors"
	"fmt"
)

// Request begins an exchange.
type Request struct {
	Op string `json:"op"`
	// Variables are the lease's. What the request starts gets them, and they are never written down.
	Variables map[string]string `json:"variables,omitempty"`
	// Settings are as Variables, and hold no secret.
	Settings map[string]string `json:"settings,omitempty"`
	// Inherited names those of a lease's variables that the relay has as its own.
	Inherited []string `json:"inherited,omitempty"`
	// Resumed means that a guest had accepted this request before the exchange was cut. A guest with no record of it
	// must not do the work again.
	Resumed bool `json:"resumed,omitempty"`
	// HasBody means that a second frame of the same kind follows, with bytes that are no JSON.
	HasBody bool            `json:"has_body,omitempty"`
	Input   json.RawMessage `json:"input"`
}

// Op names an operation, with the types of its input and its result.
type Op[In, Out any] struct {
	Name string
	// Once means that it must not be sent again after a cut.
	Once bool
	// MaxResult bounds the result's JSON, if the default of 4 MiB is too little.
	MaxResult int
}

// None is the input or the result of an operation that has none.
type None struct{}

// maxCellResult has room for a cell's displays.
const maxCellResult = 24 << 20

// The operations.
var (
	// Ping does nothing.
	Ping = Op[None, None]{Name: "ping"}

	StartProcess  = Op[Start, Status]{Name: "start"}
	StartServices = Op[None, []Status]{Name: "start services"}
	ListProcesses = Op[None, []Status]{Name: "list"}
	// ReadProcess returns the status from just before its output was read.
	ReadProcess   = Op[Read, Status]{Name: "read"}
	FeedProcess   = Op[Feed, None]{Name: "feed", Once: true}
	ResizeProcess = Op[Resize, None]{Name: "resize"}
	StopProcess   = Op[Stop, Status]{Name: "stop"}
	RemoveProcess = Op[Ref, None]{Name: "remove", Once: true}

	// AwaitPort returns once a port listens, its service keeps crashing, or the time is up.
	AwaitPort = Op[Port, PortState]{Name: "await port"}
	// DialPort is followed, after its result, by the connection's own bytes in both directions.
	DialPort = Op[Port, None]{Name: "dial"}

	RunCell = Op[Cell, CellResult]{Name: "run cell", MaxResult: maxCellResult}
	// StopCell takes a cell's name, or "" for all. A cell that has yet to arrive then never runs.
	StopCell = Op[string, None]{Name: "stop cell"}

	RunCall = Op[Call, Outcome]{Name: "call", MaxResult: maxCellResult}
	// StopCall takes [Call.Name]. A call that has yet to arrive then never runs.
	StopCall = Op[string, None]{Name: "stop call"}
	// StopTurn takes [Call.Turn], and returns once the commands and cells that those calls began have ended.
	StopTurn = Op[string, None]{Name: "stop turn"}
	// ForgetCall takes [Call.ID].
	ForgetCall = Op[string, None]{Name: "forget"}
	// Notify keeps a notice until it has been told.
	Notify = Op[Notice, None]{Name: "notify"}
	// Acknowledge says what of a result has reached the host.
	Acknowledge = Op[Receipt, None]{Name: "acknowledge"}

	PauseAll = Op[Pause, None]{Name: "pause"}
)

// Code is the kind of a failure.
type Code string

// The codes.
const (
	Invalid     Code = "invalid"
	Capacity    Code = "capacity"
	Unsupported Code = "unsupported"
	NoProcess   Code = "no process"
	StillRuns   Code = "running"
	InputClosed Code = "input closed"
	PortClosed  Code = "port closed"
	NoOffer     Code = "no offer"
	// NoRuntime asks for the request again, with [Cell.Sources].
	NoRuntime Code = "no runtime"
)

// Error is an operation's failure.
type Error struct {
	Code    Code   `json:"code,omitempty"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an [*Error].
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// CodeOf returns the code of an [*Error], or "".
func CodeOf(err error) Code {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Code
	}
	return ""
}
