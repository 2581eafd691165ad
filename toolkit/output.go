package toolkit

import (
	"fmt"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/internal/terminal"
)

// output collects what a command or a cell prints, and keeps the two ends of what a terminal would leave. So a
// progress bar pushes out nothing else.
type output struct {
	screen *terminal.Screen
	kept   *providers.OutputBuffer
	// dropped counts the bytes that the sandbox did not keep.
	dropped int64
}

func newOutput(limit int) *output {
	kept := providers.NewOutputBuffer(limit/2, limit/2)
	return &output{screen: terminal.NewScreen(kept), kept: kept}
}

func (o *output) add(printed []byte) {
	_, _ = o.screen.Write(printed) // It never fails.
}

// finish must follow the last add.
func (o *output) finish() { o.screen.Flush() }

// sayOutput tells a finished output. If it is cut, file has more of it, or if whole is set all, unless that is "".
func (c *call) sayOutput(o *output, file string, whole bool) {
	where := ""
	file = cutPrinted(file, 500)
	if file != "" && whole {
		where = " Commands and cells can read all of it in " + file
	} else if file != "" {
		where = " Commands and cells can read more of it in " + file
	}
	head, tail, leftOut := o.kept.Parts()
	if leftOut > 0 {
		leftOut += o.dropped
		total := leftOut + int64(len(head)+len(tail))
		const format = "%s\n[%d of %d bytes are left out here.%s]\n%s"
		c.sayApart(
			fmt.Sprintf(format, head, leftOut, total, where, tail),
			fmt.Sprintf(format, head, leftOut, total, "", tail),
		)
	} else {
		c.say("%s", head)
	}
	if leftOut == 0 && o.dropped > 0 {
		c.sayApart("[The middle of this output is left out."+where+"]", "[The middle of this output is left out.]")
	}
	if o.screen.Overwritten() {
		c.tellModel("[Carriage returns overwrote some of this, as in a terminal. If it is data, print it escaped.]")
	}
}
