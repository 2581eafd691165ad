//go:build linux

package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/internal/guest/server/broker"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

const appUsage = `Usage: app FUNCTION --NAME VALUE ...
       app FUNCTION JSON    (or - to read it from stdin)

It prints the result as JSON. Give a list as JSON, or by repeating its flag. The functions are:`

// app is the command by which the sandbox's code calls the host's functions.
func app(folder string, args []string) error {
	manifest, err := broker.ReadManifest(folder)
	if err != nil {
		return fmt.Errorf("app: the list of functions cannot be read: %w", err)
	}
	if len(args) == 0 || isHelp(args[0]) {
		fmt.Println(appUsage)
		for _, function := range manifest.Functions {
			fmt.Printf("\n%s\n", function.Help)
		}
		return nil
	}
	i := slices.IndexFunc(manifest.Functions, func(f wire.Function) bool { return f.Name == args[0] })
	if i < 0 {
		return fmt.Errorf("app: there is no function %q: see app --help", args[0])
	}
	function := manifest.Functions[i]
	if len(args) == 2 && isHelp(args[1]) {
		fmt.Println(function.Help)
		return nil
	}

	arguments, err := parseArguments(function, args[1:])
	if err != nil {
		return fmt.Errorf("app: %s: %w", wire.BadArguments, err)
	}
	call := wire.FunctionCall{Name: function.Name, Arguments: arguments}
	answer, err := ask(manifest.Folders, wire.CallFunction, call, 0)
	if err != nil {
		return fmt.Errorf("app: %s: %w", wire.Unavailable, err)
	}
	if answer.Failure != "" {
		return fmt.Errorf("app: %s: %s", answer.Failure, answer.Message)
	}
	_, err = fmt.Printf("%s\n", answer.Value)
	return err
}

func isHelp(word string) bool { return word == "--help" || word == "-h" }

func parseArguments(function wire.Function, args []string) (json.RawMessage, error) {
	if len(args) != 1 || strings.HasPrefix(args[0], "--") {
		values, err := parseFlags(function, args)
		return wire.Encode(values), err
	}
	object := []byte(args[0])
	if args[0] == "-" {
		object, _ = io.ReadAll(io.LimitReader(os.Stdin, wire.MaxArguments+1)) // What is cut is not valid.
	}
	if !json.Valid(object) {
		return nil, errors.New("give flags such as --NAME VALUE, or one JSON object of up to 1 MiB")
	}
	return object, nil
}

func parseFlags(function wire.Function, args []string) (map[string]any, error) {
	values := map[string]any{}
	for len(args) > 0 {
		flag, isFlag := strings.CutPrefix(args[0], "--")
		if !isFlag {
			return nil, fmt.Errorf("%q is no flag: give each argument as --NAME VALUE", args[0])
		}
		args = args[1:]
		name, text, hasValue := strings.Cut(flag, "=")
		parameter := findParameter(function, name)
		isValueNext := len(args) > 0 && !strings.HasPrefix(args[0], "--")
		switch {
		case hasValue:
		case parameter.Type == "boolean" && !isValueNext:
			text = "true"
		case !isValueNext:
			return nil, fmt.Errorf("--%s has no value: write --%[1]s=VALUE if that starts with two dashes", name)
		default:
			text, args = args[0], args[1:]
		}
		if parameter.Type == "array" {
			items, _ := values[parameter.Name].([]any)
			values[parameter.Name] = appendItems(items, text, parameter.ItemType)
		} else {
			values[parameter.Name] = valueOf(text, parameter.Type)
		}
	}
	return values, nil
}

// appendItems takes a JSON list, or one item.
func appendItems(items []any, text, kind string) []any {
	var list []json.RawMessage
	if !strings.HasPrefix(text, "[") || json.Unmarshal([]byte(text), &list) != nil {
		return append(items, valueOf(text, kind))
	}
	items = append([]any{}, items...) // An empty list is not null.
	for _, item := range list {
		items = append(items, item)
	}
	return items
}

// findParameter takes a dash for an underscore. It leaves an unknown name for the host to refuse.
func findParameter(function wire.Function, name string) wire.Parameter {
	for _, parameter := range function.Parameters {
		if parameter.Name == name || parameter.Name == strings.ReplaceAll(name, "-", "_") {
			return parameter
		}
	}
	return wire.Parameter{Name: name}
}

func valueOf(text, kind string) any {
	if kind != "string" && json.Valid([]byte(text)) {
		return json.RawMessage(text)
	}
	return text
}
