package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/microcosm-cc/bluemonday"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/renderer"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"

	"github.com/sandbind/sandbind"
)

var markdown = goldmark.New(
	goldmark.WithExtensions(
		extension.NewTable(extension.WithTableCellAlignMethod(extension.TableCellAlignAttribute)),
		extension.Strikethrough,
		extension.Linkify,
	),
	goldmark.WithRendererOptions(renderer.WithNodeRenderers(util.Prioritized(htmlAsText{}, 0))),
)

var linkSchemes = []string{"http", "https", "mailto"}

// policy keeps text and tables. It drops scripts, styles, forms and frames, and any picture that is not a file of a
// workspace's, since fetching one from elsewhere could carry the user's data there.
var policy = func() *bluemonday.Policy {
	const ownFile = `/conversations/[^/\\?#]+/files/[^\\?#]+`
	p := bluemonday.NewPolicy()
	p.AllowElements("p", "br", "hr", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "pre", "code", "div", "span")
	p.AllowElements("em", "strong", "b", "i", "del", "sub", "sup", "ul", "ol", "li")
	p.AllowElements("table", "caption", "thead", "tbody", "tr", "th", "td")
	p.AllowAttrs("start").Matching(bluemonday.Integer).OnElements("ol")
	p.AllowAttrs("colspan", "rowspan").Matching(bluemonday.Integer).OnElements("th", "td")
	p.AllowAttrs("align").Matching(bluemonday.CellAlign).OnElements("th", "td")
	p.AllowAttrs("href").Matching(regexp.MustCompile(`^(https?://.+|mailto:.+|` + ownFile + `)$`)).OnElements("a")
	p.AllowAttrs("src").Matching(regexp.MustCompile(`^` + ownFile + `$`)).OnElements("img")
	p.AllowAttrs("alt").OnElements("img")
	p.AllowURLSchemes(linkSchemes...)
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

// resolve returns the URL of a file in the workspace, in the ways that models name one. It keeps a web or mail address.
func resolve(key sandbind.Key, destination []byte) []byte {
	name := string(util.UnescapePunctuations(destination))
	if link, err := url.Parse(name); err == nil { // Otherwise it is a name such as "100%.txt".
		if slices.Contains(linkSchemes, link.Scheme) {
			return []byte(link.String())
		}
		if link.Host != "" || !slices.Contains([]string{"", "sandbox", "file"}, link.Scheme) {
			return nil
		}
		name = cmp.Or(link.Path, link.Opaque)
	}
	name = path.Clean(strings.TrimPrefix(name, "/workspace/"))
	if !fs.ValidPath(name) || name == "." {
		return nil
	}
	return []byte(fileURL(key, name))
}

// htmlAsText shows a model's HTML as it was written, since it is often no HTML at all, as in List<String>. Only <br>
// is kept, for table cells.
type htmlAsText struct{}

var lineBreak = regexp.MustCompile(`(?i)^<br\s*/?>$`)

func (htmlAsText) RegisterFuncs(r renderer.NodeRendererFuncRegisterer) {
	r.Register(ast.KindRawHTML, renderHTML)
	r.Register(ast.KindHTMLBlock, renderHTML)
}

func renderHTML(w util.BufWriter, source []byte, node ast.Node, entering bool) (ast.WalkStatus, error) {
	if !entering {
		return ast.WalkContinue, nil
	}
	switch node := node.(type) {
	case *ast.RawHTML:
		written := node.Segments.Value(source)
		if !lineBreak.Match(written) {
			written = util.EscapeHTML(written)
		}
		fmt.Fprintf(w, "%s", written)
	case *ast.HTMLBlock:
		written := node.Lines().Value(source)
		if node.HasClosure() {
			written = append(written, node.ClosureLine.Value(source)...)
		}
		fmt.Fprintf(w, "<pre>%s</pre>", util.EscapeHTML(written))
	}
	return ast.WalkContinue, nil
}
