package wire

import "time"

// Call is a model's call of a tool, whole, so that it costs one exchange.
type Call struct {
	// Name is the host's own, and new for each try by its caller.
	Name string `json:"name"`
	// ID is a digest of the model's, or "". An earlier call with this ID and Content is not run again. With other
	// Content, or none, it is forgotten.
	ID      string `json:"id,omitempty"`
	Content string `json:"content,omitempty"`
	// Turn is a digest of the message that it is for, or "".
	Turn string `json:"turn,omitempty"`
	// Reserved has the provider's own paths, relative to the workspace.
	Reserved []string `json:"reserved,omitempty"`

	// At most one of these is set. With none, the call only gathers the news.
	Shell  *Shell    `json:"shell,omitempty"`
	Poll   *Poll     `json:"poll,omitempty"`
	Cell   *Cell     `json:"cell,omitempty"`
	Read   *ReadFile `json:"read,omitempty"`
	Write  *Write    `json:"write,omitempty"`
	Edit   *Edit     `json:"edit,omitempty"`
	List   *List     `json:"list,omitempty"`
	Search *Search   `json:"search,omitempty"`
}

// CommandPrefix begins the name of each process that a [Shell] starts. The call's name follows.
const CommandPrefix = "shell-"

// Shell runs a script in the folder, and with the exported variables, that the last one left.
type Shell struct {
	Script   string        `json:"script"`
	Input    bool          `json:"input,omitempty"`
	Terminal bool          `json:"terminal,omitempty"`
	Timeout  time.Duration `json:"timeout"`
	// Yield is how long the call waits for the command.
	Yield time.Duration `json:"yield"`
}

// Poll feeds or stops a command that has yielded, and follows it from what the model has heard.
type Poll struct {
	Ref
	Input    string        `json:"input,omitempty"`
	EndInput bool          `json:"end_input,omitempty"`
	Stop     bool          `json:"stop,omitempty"`
	Yield    time.Duration `json:"yield"`
}

// Earlier says what an earlier try by the host's caller has to do with an outcome.
type Earlier string

// The values of Earlier, other than "" for none.
const (
	// EarlierFinished means that the outcome is that of a try which had finished.
	EarlierFinished Earlier = "finished"
	// EarlierCut means that this try has taken up the work of one that was cut off.
	EarlierCut Earlier = "cut"
)

// Outcome is a call's result.
type Outcome struct {
	// Name is the journal's for the call: that of its first try.
	Name    string  `json:"name"`
	Earlier Earlier `json:"earlier,omitempty"`
	News    News    `json:"news"`

	// Problem is a sentence for the model on what it can mend. Text is a file tool's answer.
	Problem string `json:"problem,omitempty"`
	Text    string `json:"text,omitempty"`
	// Image means that the file is one, of ImageSize bytes, and has come as output.
	Image     bool  `json:"image,omitempty"`
	ImageSize int64 `json:"image_size,omitempty"`

	Command *Command    `json:"command,omitempty"`
	Cell    *CellResult `json:"cell,omitempty"`
	Changes Changes     `json:"changes,omitzero"`
}

// Command is where a shell's command stands, once its output has been sent.
type Command struct {
	Status Status `json:"status"`
	// From is where the output that was sent begins.
	From    int64         `json:"from,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	// OutputFile, if there is one, has all the output if IsWhole is set, and otherwise its ends.
	OutputFile string `json:"output_file,omitempty"`
	IsWhole    bool   `json:"is_whole,omitempty"`
	// Folder is where the next command will start, unless that is the workspace.
	Folder string `json:"folder,omitempty"`
	// Uncarried names exported variables that are too large to carry over.
	Uncarried []string `json:"uncarried,omitempty"`
	// Dropped names those that needed a lease's variable which this one lacks.
	Dropped []string `json:"dropped,omitempty"`
	// ShellCode is set once the script itself has ended, though what it started may go on.
	ShellCode *int `json:"shell_code,omitempty"`
	// ListedAt is for the [Receipt].
	ListedAt int64 `json:"listed_at,omitempty"`
}

// MaxChanges bounds each list in [Changes].
const MaxChanges = 100

// Changes tells what became of the workspace's files during a call.
type Changes struct {
	Files []File `json:"files,omitempty"`
	// Deleted has a slash after a folder, and nothing that was in it.
	Deleted     []string `json:"deleted,omitempty"`
	MoreFiles   bool     `json:"more_files,omitempty"`
	MoreDeleted bool     `json:"more_deleted,omitempty"`
	// Partial means that the workspace has too many files to look at all.
	Partial bool `json:"partial,omitempty"`
}

// File is a path in the workspace, and its size.
type File struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
}

// MaxNotices bounds [News.Notices].
const MaxNotices = 16

// News is what the model may have yet to hear. It comes with each outcome until a [Receipt] says that it was told.
type News struct {
	// Heard is the last receipt's.
	Heard   string   `json:"heard,omitempty"`
	Notices []Notice `json:"notices,omitempty"`
	// Lost has the commands that had yielded, and have since been lost.
	Lost []Status `json:"lost,omitempty"`
	// HasServices means that some are declared. BrokenServices says why those that cannot be started cannot.
	HasServices    bool     `json:"has_services,omitempty"`
	BrokenServices []string `json:"broken_services,omitempty"`
	// Repeated has the notices that an earlier try's result carried.
	Repeated []string `json:"repeated,omitempty"`
}

// Notice is a sentence for the model. One that comes again with the same ID is kept once.
type Notice struct {
	ID   string `json:"id"`
	Text string `json:"text"`
}

// Receipt says what a result has carried. A host sends one only if that was any news, or the output of a command that
// has yielded.
type Receipt struct {
	// Call is [Outcome.Name], and Told has the notices in its result, for a call that is made again.
	Call string   `json:"call,omitempty"`
	Told []string `json:"told,omitempty"`
	// Heard is the host's own note of what it has told of the sandbox.
	Heard     string    `json:"heard,omitempty"`
	NoticeIDs []string  `json:"notice_ids,omitempty"`
	RestartID string    `json:"restart_id,omitempty"`
	Yielded   []Yielded `json:"yielded,omitempty"`
	// Ended names the commands whose end has been told.
	Ended []string `json:"ended,omitempty"`
}

// Yielded is how much the model has heard of a command that goes on.
type Yielded struct {
	Name     string `json:"name"`
	Offset   int64  `json:"offset"`
	ListedAt int64  `json:"listed_at"`
}
