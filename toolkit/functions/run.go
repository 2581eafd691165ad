package functions

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/internal/untrusted"
)

func failure(kind wire.Failure, format string, args ...any) wire.Answer {
	return wire.Answer{Failure: kind, Message: fmt.Sprintf(format, args...)}
}

// run answers a call within its time limit. It has a value in running until the function returns, which may be later.
func (f Function) run(ctx context.Context, arguments []byte, log *slog.Logger, running chan struct{}) wire.Answer {
	limited, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	select {
	case running <- struct{}{}:
	case <-limited.Done():
		return failure(wire.Timeout, "%s did not run, since earlier calls that timed out have yet to end", f.name)
	}
	answered := make(chan wire.Answer, 1)
	go func() {
		defer func() { <-running }()
		answer := failure(wire.Panicked, "%s has crashed, which is the application's fault", f.name)
		defer func() {
			if cause := recover(); cause != nil {
				log.Error("sandbind: a function panicked",
					"function", f.name, "panic", redact.Text(fmt.Sprint(cause)), "stack", string(debug.Stack()))
			}
			answered <- answer
		}()
		answer = f.call(limited, arguments, log)
	}()

	select {
	case answer := <-answered:
		if answer.Failure == "" || limited.Err() == nil {
			return answer
		}
	case <-limited.Done():
	}
	if ctx.Err() != nil {
		return wire.AnswerCut
	}
	return failure(wire.Timeout, "%s took over %v, and may have taken effect", f.name, f.timeout)
}

func (f Function) call(ctx context.Context, arguments []byte, log *slog.Logger) wire.Answer {
	var members map[string]any
	err := untrusted.Unmarshal(arguments, &members, wire.MaxArgumentValues)
	if err == nil {
		err = f.validate(members)
	}
	var call func(context.Context) (any, error)
	if err == nil {
		call, err = f.bind(arguments)
	}
	if err != nil {
		return failure(wire.BadArguments, "%.500s. It is %s", err.Error(), f.signature())
	}

	result, err := call(ctx)
	if visible, ok := errors.AsType[visibleError](err); ok {
		return failure(wire.Errored, "%.2000s", visible.Error())
	}
	var value []byte
	if err == nil {
		value, err = f.encode(result)
	}
	if err != nil && ctx.Err() == nil {
		log.Warn("sandbind: a function failed", "function", f.name, "error", redact.Text(err.Error()))
	}
	switch {
	case err != nil:
		return failure(wire.Errored, "%s has failed, and the application does not say why", f.name)
	case len(value) > wire.MaxAnswer:
		return failure(wire.OverLimit, "%s has run, and its result is over 8 MiB: ask for less", f.name)
	}
	return wire.Answer{Value: value}
}

// validate takes null for an optional argument that is left out.
func (f Function) validate(members map[string]any) error {
	if members == nil {
		return errors.New("the arguments must be an object")
	}
	return f.resolved.Validate(withoutNulls(members, f.in))
}

func withoutNulls(value any, schema *jsonschema.Schema) any {
	switch value := value.(type) {
	case map[string]any:
		for name, property := range schema.Properties {
			if member := value[name]; member != nil {
				withoutNulls(member, property)
			} else if !slices.Contains(schema.Required, name) {
				delete(value, name)
			}
		}
	case []any:
		for _, item := range value {
			withoutNulls(item, cmp.Or(schema.Items, anything))
		}
	}
	return value
}

// encode writes a nil slice or map as an empty one, since code will loop over it.
func (f Function) encode(result any) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(result); err != nil {
		return nil, err
	}
	value := bytes.TrimSpace(encoded.Bytes())
	if f.out == nil || len(value) > wire.MaxAnswer || !bytes.Contains(value, []byte("null")) {
		return value, nil
	}
	filler := nullFiller{source: value, decoder: json.NewDecoder(bytes.NewReader(value))}
	filler.decoder.UseNumber()
	filler.fill(f.out)
	return append(filler.filled, value[filler.copied:]...), nil
}

// nullFiller copies valid JSON, with an empty list or object in place of each null that a schema takes for one.
type nullFiller struct {
	source  []byte
	decoder *json.Decoder
	filled  []byte
	copied  int
}

// fill reads one value.
func (n *nullFiller) fill(schema *jsonschema.Schema) {
	token, _ := n.decoder.Token()
	switch token {
	case nil:
		empty := "null"
		if typeOf(schema) == "array" {
			empty = "[]"
		} else if schema.Type == "object" { // That of a pointer allows null.
			empty = "{}"
		}
		end := int(n.decoder.InputOffset())
		n.filled = append(append(n.filled, n.source[n.copied:end-len("null")]...), empty...)
		n.copied = end
	case json.Delim('['), json.Delim('{'):
		for n.decoder.More() {
			inner := schema.Items
			if token == json.Delim('{') {
				name, _ := n.decoder.Token()
				inner = cmp.Or(schema.Properties[name.(string)], schema.AdditionalProperties)
			}
			n.fill(cmp.Or(inner, anything))
		}
		_, _ = n.decoder.Token()
	}
}
