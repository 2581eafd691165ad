package wire

import (
	"encoding/json"
	"time"
)

// The operations by which code in the sandbox calls the host's functions.
var (
	// OfferFunctions makes a host the one that answers, in place of any other.
	OfferFunctions = Op[Offer, None]{Name: "offer"}
	// TakeCalls waits for calls. It fails with [NoOffer] if the guest has none, as after its restart.
	TakeCalls  = Op[Take, Taken]{Name: "take calls", MaxResult: 4 * MaxArguments}
	AnswerCall = Op[Answer, None]{Name: "answer"}
	// EndOffer takes [Offer.Server].
	EndOffer = Op[string, None]{Name: "end offer"}
	// CallFunction comes from within the sandbox.
	CallFunction = Op[FunctionCall, Answer]{Name: "call function"}
)

// The limits on a function's call, in bytes of JSON.
const (
	MaxArguments = 1 << 20
	MaxAnswer    = 8 << 20
)

// MaxArgumentValues bounds the members and elements in a call's arguments.
const MaxArgumentValues = 40_000

// TakeWait is the longest that [TakeCalls] waits.
const TakeWait = 25 * time.Second

// Offer is the functions of one turn.
type Offer struct {
	// Server is new for each try at the turn. An offer with the same Turn takes over the calls that are waiting.
	Server string `json:"server"`
	Turn   string `json:"turn"`
	// AtOnce is how many calls may be taken and unanswered.
	AtOnce    int        `json:"at_once"`
	Functions []Function `json:"functions"`
	// Module is the source of Python's module "app".
	Module string `json:"module"`
}

// Function describes one for the sandbox's code.
type Function struct {
	Name       string      `json:"name"`
	Help       string      `json:"help"`
	Parameters []Parameter `json:"parameters"`
}

// Parameter has the Type of JSON Schema, or none.
type Parameter struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	ItemType string `json:"item_type,omitempty"`
	Required bool   `json:"required"`
}

// FunctionCall is one call of a function.
type FunctionCall struct {
	// ID grows with each call. The guest sets it.
	ID        uint64          `json:"id,omitempty"`
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
	// MayHaveRun means that another server took it, and gave no answer.
	MayHaveRun bool `json:"may_have_run,omitempty"`
}

// Take asks for the calls after the last that the server has received.
type Take struct {
	Server string `json:"server"`
	After  uint64 `json:"after"`
}

// Taken has calls in order of ID.
type Taken struct {
	Calls []FunctionCall `json:"calls,omitempty"`
	// Abandoned has the IDs of earlier calls whose callers have gone.
	Abandoned []uint64 `json:"abandoned,omitempty"`
	// IsOver means that the offer has ended, or another has taken its place.
	IsOver bool `json:"is_over,omitempty"`
}

// Answer is a call's result, or its failure.
type Answer struct {
	ID      uint64          `json:"id,omitempty"`
	Value   json.RawMessage `json:"value,omitempty"`
	Failure Failure         `json:"failure,omitempty"`
	Message string          `json:"message,omitempty"`
}

// Failure is the name of an exception in Python's module "app".
type Failure string

// The failures.
const (
	BadArguments Failure = "BadArguments"
	Errored      Failure = "Failed"
	Panicked     Failure = "Panicked"
	Timeout      Failure = "Timeout"
	OverLimit    Failure = "OverLimit"
	Unavailable  Failure = "Unavailable"
	Interrupted  Failure = "Interrupted"
)

// The answers that both sides give.
var (
	AnswerNoTurn = Answer{
		Failure: Unavailable,
		Message: "the application's functions can be called only while a message is being answered",
	}
	AnswerTooLarge = Answer{Failure: OverLimit, Message: "the arguments are over 1 MiB as JSON, or over 40,000 values"}
	AnswerCut      = Answer{Failure: Interrupted, Message: "the call was cut off, and may or may not have taken effect"}
)
