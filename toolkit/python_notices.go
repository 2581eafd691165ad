package toolkit

import (
	"maps"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/toolkit/python"
)

func (c *call) noticePython() {
	if c.cell.Restart != nil {
		c.noticeRestart(*c.cell.Restart)
		c.receipt.RestartID = c.outcome.Cell.RestartID
	}
	if len(c.cell.Unsaved) > 0 {
		c.notice(
			"Python has these now, and will lose them when the sandbox sleeps: %s. "+
				"If you will need one, write it to a file.",
			listByReason(c.cell.Unsaved),
		)
	}
	if len(c.cell.Edited) > 0 {
		c.notice(
			"These modules have changed since they were imported, and Python still has the old ones: %s. "+
				"For the new ones run the cell %%restart, which keeps the variables.",
			listNames(c.cell.Edited),
		)
	}
}

func (c *call) noticeRestart(r python.Restart) {
	told := "Python has started again."
	if len(r.Restored) > 0 {
		told += " These variables came back: " + listNames(r.Restored) + "."
	}
	if r.Stale {
		told += " The last save had not finished, so they may be as they were some cells earlier: " +
			"run again what you rely on, and this cell too."
	}
	for _, note := range firstOf(r.Notes, 8) {
		told += " " + cutPrinted(note, 300)
	}
	c.notice("%s The options of random, decimal, warnings, NumPy, pandas and matplotlib are kept. Whatever else was "+
		"set or registered in a library starts afresh.", told)
	if len(r.Missing) > 0 {
		c.notice("These did not come back, so make them again if you need them: %s.", listByReason(r.Missing))
	}
}

func listNames(names []string) string { return cutPrinted(strings.Join(names, ", "), 1000) }

// listByReason gives each reason once, so that there is room for many names.
func listByReason(reasons map[string]string) string {
	names := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(reasons)) {
		reason := reasons[name]
		if name == "*" {
			name = "all variables"
		}
		names[reason] = append(names[reason], name)
	}
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(names)) {
		parts = append(parts, strings.Join(names[reason], ", ")+", as "+reason)
	}
	return cutPrinted(strings.Join(parts, "; "), maxNotice-200)
}
