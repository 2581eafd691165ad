package toolkit

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/lifecycle"
)

// call is one call under way.
type call struct {
	cfg   Config
	lease *lifecycle.Lease
	// name is the same for each try at one call.
	name   string
	args   arguments
	stream io.Writer
	// before is what the sandbox knew of calls when this one began, and after what it is to note at its end.
	before opening
	after  closing
	heard  heard
	// parts are those of the result's Text, and shown those of its Output.
	parts, shown []string
	result       Result
}

// Call runs a tool in the lease's sandbox. Whatever the model can mend is a result with IsError. An error is
// the host's: an outage, the end of the lease or of ctx. The same call may then be made again, on any
// replica.
//
// The end of ctx, or an interrupt of the lease, stops the cell or the command, and the result has its output
// so far. If the lease ends in any other way, or the replica does, the work goes on, and the same call finds
// it.
func (k *Kit) Call(ctx context.Context, lease *lifecycle.Lease, request Call) (Result, error) {
	i := slices.IndexFunc(k.tools, func(t tool) bool { return t.name == request.Name })
	if i < 0 {
		return refusedResult(refuse("There is no tool %.40q. The tools are: %s.", request.Name, namesOf(k.tools))), nil
	}
	t := k.tools[i]
	args, problem := t.parse(request.Arguments)
	if problem != nil {
		return refusedResult(problem), nil
	}
	canonical, _ := json.Marshal([]any{cmp.Or(request.ID, random.Hex(16)), t.name, args}) // it was JSON
	name := sha256.Sum256(canonical)
	c := &call{
		cfg:    k.cfg,
		lease:  lease,
		name:   hex.EncodeToString(name[:8]),
		args:   args,
		stream: cmp.Or(request.Output, io.Discard),
	}
	if request.NoYield {
		c.cfg.YieldAfter = c.cfg.CommandTimeout + time.Minute
	}
	// An interrupted lease still takes new commands, which this call must not begin.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(lease.Context(), func() { cancel(context.Cause(lease.Context())) })()
	err := context.Cause(lease.Context())
	if err == nil {
		// a link must not be kept in its sandbox
		err = c.perform(ctx, t, request.ID != "" && !t.readOnly && t.name != Preview)
	}
	if err != nil {
		partial := Result{Text: strings.Join(c.parts, "\n"), Output: strings.Join(c.shown, "\n")}
		return partial, fmt.Errorf("toolkit: %s: %w", t.name, err)
	}
	return c.result, nil
}

func refusedResult(err error) Result {
	return Result{Text: err.Error(), Output: err.Error(), IsError: true}
}

func (c *call) perform(ctx context.Context, t tool, remember bool) (err error) {
	err = despiteHalt(func() (err error) {
		c.before, err = c.open(ctx, remember && !t.resumable)
		return err
	})
	if err != nil {
		return err
	}
	if remember && json.Unmarshal(c.before.result, &c.result) == nil {
		c.bound()
		return nil
	}
	err = despiteHalt(func() error {
		c.result = Result{}
		c.heard = parseHeard(c.before.told)
		return c.gatherNotices(ctx)
	})
	if err != nil {
		return err
	}
	if c.before.tried && remember && !t.resumable {
		err = refuse("This call was cut off, and may or may not have taken effect. Check before you make it again.")
	} else {
		err = t.run(ctx, c)
	}
	refused, isRefusal := errors.AsType[refusal](err)
	switch {
	case isRefusal:
		c.fail("%s", refused)
	case isHalt(err) && ctx.Err() == nil:
		c.fail("This call was cut off when the sandbox was stopped.")
	case err != nil:
		return err
	}
	more := false
	if !t.readOnly {
		err = despiteHalt(func() (err error) {
			c.result.Files, more, err = c.changedFiles(ctx)
			return err
		})
		if err != nil {
			return err
		}
	}
	c.noticeUpsets()
	c.compose(more)
	return despiteHalt(func() error { return c.close(ctx, remember) })
}

func (c *call) say(format string, args ...any) {
	if part := strings.TrimSuffix(fmt.Sprintf(format, args...), "\n"); part != "" {
		c.parts = append(c.parts, part)
		c.shown = append(c.shown, part)
	}
}

// repeat puts into Text what another field of the result has.
func (c *call) repeat(format string, args ...any) {
	c.parts = append(c.parts, fmt.Sprintf(format, args...))
}

func (c *call) fail(format string, args ...any) {
	c.say(format, args...)
	c.result.IsError = true
}

func (c *call) notice(format string, args ...any) {
	c.result.Notices = append(c.result.Notices, cut(fmt.Sprintf(format, args...), 4000))
}

const mostImages, largestImage = 8, 3 << 20

// imageType goes by the content, and is empty for what a model cannot be shown.
func imageType(data []byte) string {
	kind := http.DetectContentType(data)
	if slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		return kind
	}
	return ""
}

func (c *call) addImage(data []byte, about string) {
	if kind := imageType(data); kind == "" || len(data) > largestImage || len(c.result.Images) == mostImages {
		c.say(
			"[An image is not shown: a result has up to %d, each a PNG, JPEG, GIF or WebP of up to %d MiB. %s]",
			mostImages,
			largestImage>>20,
			about,
		)
	} else {
		c.result.Images = append(c.result.Images, Image{kind, data})
		c.repeat("[Image %d: %s]", len(c.result.Images), about)
	}
}

func (c *call) compose(moreFiles bool) {
	if len(c.parts) == 0 {
		c.repeat("[No output.]")
	}
	const mostNamed = 20
	var files []string
	for _, f := range c.result.Files[:min(len(c.result.Files), mostNamed)] {
		files = append(files, fmt.Sprintf("%.200q (%d bytes)", f.Path, f.Size))
	}
	if moreFiles || len(c.result.Files) > mostNamed {
		files = append(files, "and more")
	}
	if len(files) > 0 {
		c.repeat("[Files made or changed: %s]", strings.Join(files, ", "))
	}
	for _, notice := range slices.Backward(c.result.Notices) {
		c.parts = slices.Insert(c.parts, 0, "[Notice: "+notice+"]")
	}
	c.result.Text = strings.Join(c.parts, "\n")
	c.result.Output = strings.Join(c.shown, "\n")
	c.bound()
}

// bound holds a result to its contract, since one that was remembered comes from the sandbox.
func (c *call) bound() {
	r := &c.result
	r.Text, r.Output = cut(r.Text, 4*c.cfg.MaxOutput+32<<10), cut(r.Output, 4*c.cfg.MaxOutput+32<<10)
	r.Images = slices.DeleteFunc(r.Images, func(i Image) bool {
		return i.MIMEType == "" || i.MIMEType != imageType(i.Data) || len(i.Data) > largestImage
	})
	r.Images = r.Images[:min(len(r.Images), mostImages)]
	r.Files = slices.DeleteFunc(r.Files[:min(len(r.Files), mostFiles)], File.isOutside)
	if c.before.result != nil {
		r.Link = ""
	}
}
