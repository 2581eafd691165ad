package main

import (
	"bytes"
	"io/fs"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/microcosm-cc/bluemonday"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"

	"github.com/sandbind/sandbind"
)

var markdown = goldmark.New(goldmark.WithExtensions(
	extension.NewTable(extension.WithTableCellAlignMethod(extension.TableCellAlignAttribute)),
	extension.Strikethrough,
	extension.Linkify,
))

// policy keeps text and tables. It drops scripts, styles, forms and frames, and any picture that is not a file of a
// workspace's, since fetching one from elsewhere could carry the user's data there.
var policy = func() *bluemonday.Policy {
	const ownFile = `/conversations/[^/\\?#]+/files/[^\\?#]+`
	p := bluemonday.NewPolicy()
	p.AllowElements(
		"p",
		"br",
		"hr",
		"h1",
		"h2",
		"h3",
		"h4",
		"h5",
		"h6",
		"blockquote",
		"pre",
		"code",
		"div",
		"span",
		"em",
		"strong",
		"b",
		"i",
		"del",
		"sub",
		"sup",
		"ul",
		"ol",
		"li",
		"table",
		"caption",
		"thead",
		"tbody",
		"tr",
		"th",
		"td",
	)
	p.AllowAttrs("start").Matching(bluemonday.Integer).OnElements("ol")
	p.AllowAttrs("colspan", "rowspan").Matching(bluemonday.Integer).OnElements("th", "td")
	p.AllowAttrs("align").Matching(bluemonday.CellAlign).OnElements("th", "td")
	p.AllowAttrs("href").Matching(regexp.MustCompile(`^(https?://.+|` + ownFile + `)$`)).OnElements("a")
	p.AllowAttrs("src").Matching(regexp.MustCompile(`^` + ownFile + `$`)).OnElements("img")
	p.AllowAttrs("alt").OnElements("img")
	p.AllowURLSchemes("http", "https")
	p.AllowRelativeURLs(true)
	p.RequireNoReferrerOnFullyQualifiedLinks(true)
	p.AddTargetBlankToFullyQualifiedLinks(true)
	return p
}()

func sanitize(html string) string { return policy.Sanitize(html) }

// renderMarkdown returns safe HTML, in which a path in the workspace is a link to that file.
func renderMarkdown(key sandbind.Key, source string) string {
	document := markdown.Parser().Parse(text.NewReader([]byte(source)))
	_ = ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) { // It never fails.
		switch node := node.(type) {
		case *ast.Link:
			if entering {
				node.Destination = resolve(key, node.Destination)
			}
		case *ast.Image:
			if entering {
				node.Destination = resolve(key, node.Destination)
			}
		}
		return ast.WalkContinue, nil
	})
	var html bytes.Buffer
	_ = markdown.Renderer().Render(&html, []byte(source), document) // A buffer never fails.
	return sanitize(html.String())
}

// resolve returns the URL of a file in the workspace, in the ways that models name one. It keeps a web address.
func resolve(key sandbind.Key, destination []byte) []byte {
	name := string(destination)
	if strings.HasPrefix(name, "http://") || strings.HasPrefix(name, "https://") {
		return destination
	}
	if unescaped, err := url.PathUnescape(name); err == nil {
		name = unescaped
	}
	name = strings.TrimPrefix(strings.TrimPrefix(name, "sandbox:"), "file://")
	name = path.Clean(strings.TrimPrefix(name, "/workspace/"))
	if !fs.ValidPath(name) || name == "." {
		return nil
	}
	return []byte(fileURL(key, name))
}
