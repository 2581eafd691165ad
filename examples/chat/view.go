package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/python"
)

// entryView is an entry as the page shows it. It has none of the words that are meant for the model. The page takes
// only the fields named HTML as HTML, and those have been sanitised.
type entryView struct {
	ID         int64  `json:"id"`
	Kind       kind   `json:"kind"`
	Text       string `json:"text,omitempty"`
	HTML       string `json:"html,omitempty"`
	Unfinished bool   `json:"unfinished,omitempty"`
	Editable   bool   `json:"editable,omitempty"`
	Remedy     action `json:"remedy,omitempty"`

	// The rest is about a call.
	Tool     string        `json:"tool,omitempty"`
	Title    string        `json:"title,omitempty"`
	Input    string        `json:"input,omitempty"`
	Port     int           `json:"port,omitempty"`
	Typed    bool          `json:"typed,omitempty"`
	Failed   bool          `json:"failed,omitempty"`
	GoesOn   bool          `json:"goes_on,omitempty"`
	Serves   bool          `json:"serves,omitempty"`
	Displays []displayView `json:"displays,omitempty"`
	Files    []file        `json:"files,omitempty"`
}

// displayView is a picture, or else HTML, or else text.
type displayView struct {
	Image string `json:"image,omitempty"`
	HTML  string `json:"html,omitempty"`
	Text  string `json:"text,omitempty"`
}

var toolTitles = map[string]string{
	toolkit.Python:    "Python",
	toolkit.Shell:     "Shell",
	toolkit.Process:   "Checking on a command",
	toolkit.ReadFile:  "Reading",
	toolkit.WriteFile: "Writing",
	toolkit.EditFile:  "Editing",
	toolkit.ListFiles: "Listing files",
	toolkit.Search:    "Searching the files",
	toolkit.Preview:   "Web server",
	"app_search":      "Searching the handbook",
}

func viewOf(key sandbind.Key, e entry) entryView {
	v := entryView{
		ID:         e.ID,
		Kind:       e.Kind,
		Text:       e.Text,
		Unfinished: e.Unfinished,
		Editable:   e.Kind == kindUser && !e.Inherited,
		Remedy:     e.Remedy,
		Typed:      e.Typed,
	}
	if e.Kind == kindAssistant {
		v.Text = ""
		v.HTML = renderMarkdown(key, e.Text)
	}
	if e.Call != nil {
		v.addCall(*e.Call)
	}
	if e.Result != nil {
		v.addResult(key, *e.Result)
	}
	return v
}

func (v *entryView) addCall(c call) {
	var arguments struct {
		Code, Command, Content, Path, Query, Pattern string
		Port                                         json.Number // Some models put it in quotes.
	}
	_ = json.Unmarshal([]byte(c.Arguments), &arguments) // The result tells of bad ones.
	port, _ := arguments.Port.Int64()                   // Most tools have none.
	v.Tool = c.Tool
	v.Title = fmt.Sprintf("%.40s", cmp.Or(toolTitles[c.Tool], c.Tool))
	if subject := cmp.Or(arguments.Query, arguments.Pattern, arguments.Path); subject != "" {
		v.Title += fmt.Sprintf(": %.80s", subject)
	}
	v.Input = cmp.Or(arguments.Code, arguments.Command, arguments.Content)
	v.Port = int(port)
}

func (v *entryView) addResult(key sandbind.Key, r toolkit.Result) {
	v.Text = cmp.Or(v.Text, r.Output)
	v.Failed = r.IsError || r.ExitCode != 0
	v.GoesOn = r.Yielded
	v.Serves = r.Link != ""
	for _, display := range r.Displays {
		v.Displays = append(v.Displays, viewOfDisplay(key, display))
	}
	for _, image := range r.Images {
		v.Displays = append(v.Displays, displayView{Image: dataURL(image.MIMEType, image.Data)})
	}
	for _, changed := range r.Files {
		if !slices.ContainsFunc(strings.Split(changed.Path, "/"), isHidden) {
			v.Files = append(v.Files, file{Path: changed.Path, Size: changed.Size, URL: fileURL(key, changed.Path)})
		}
	}
}

func isHidden(name string) bool { return strings.HasPrefix(name, ".") }

func viewOfDisplay(key sandbind.Key, d python.Display) displayView {
	switch {
	case d.SVG != "": // As an image, it can neither run a script nor fetch anything.
		return displayView{Image: dataURL("image/svg+xml", []byte(d.SVG))}
	case d.HTML != "":
		return displayView{HTML: sanitize(d.HTML), Text: d.Text}
	case d.Markdown != "":
		return displayView{HTML: renderMarkdown(key, d.Markdown)}
	}
	return displayView{Text: d.Text}
}
