package wire

import "hash/fnv"

// The operations that keep a sandbox's copies of the host's trees up to date.
var (
	// CheckInputs takes the version of each input by its name. It removes any other input, and whatever is staged.
	CheckInputs = Op[map[string]string, InputStates]{Name: "check inputs"}
	// ListInput returns digests by path. That of a file which the sandbox's code has changed or made is empty.
	ListInput = Op[InputBuckets, map[string]string]{Name: "list input", MaxResult: maxCellResult}
	// StageInput has the parts' bytes as its body.
	StageInput  = Op[Parts, None]{Name: "stage input"}
	CommitInput = Op[Commit, None]{Name: "commit input"}
	// DropStage takes [Parts.Stage].
	DropStage = Op[string, None]{Name: "drop stage"}
)

// InputsFolder is in the guest's first folder.
const InputsFolder = "inputs"

// MaxInputEntries bounds an input's files and folders.
const MaxInputEntries = 20_000

// InputStates is the result of [CheckInputs].
type InputStates struct {
	Inputs  map[string]InputState `json:"inputs"`
	Removed []string              `json:"removed,omitempty"`
}

// InputState is zero if the sandbox has no copy.
type InputState struct {
	// IsCurrent means that the copy is of that version, and is untouched.
	IsCurrent bool `json:"is_current,omitempty"`
	// Sums is set otherwise.
	Sums      *Sums `json:"sums,omitempty"`
	IsTouched bool  `json:"is_touched,omitempty"`
}

// Sums sums a tree's paths and digests in buckets, so that two sides can find what differs without listing all.
type Sums [128]uint64

// BucketOf returns a path's index in [Sums].
func BucketOf(path string) int { return int(hash(path) >> 24 % uint64(len(Sums{}))) }

// SumsOf takes digests by path.
func SumsOf(digests map[string]string) *Sums {
	sums := new(Sums)
	for path, digest := range digests {
		sums[BucketOf(path)] += hash(digest + "\x00" + path + "\x00" + digest)
	}
	return sums
}

func hash(text string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(text)) // It never fails.
	return h.Sum64()
}

// InputBuckets names a part of an input.
type InputBuckets struct {
	Name    string `json:"name"`
	Buckets []int  `json:"buckets"`
}

// Parts is bytes of files for a stage, which is a folder that nothing uses until it is committed.
type Parts struct {
	Stage string `json:"stage"`
	Parts []Part `json:"parts"`
}

// Part is a range of a file. Parts may come in any order, and more than once.
type Part struct {
	Path   string `json:"path"`
	Offset int64  `json:"offset,omitempty"`
	Size   int    `json:"size"`
}

// Commit moves a stage's files into an input.
type Commit struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Stage   string `json:"stage"`
	// Staged has their digests by path. One that starts with [Executable] is a program's.
	Staged map[string]string `json:"staged,omitempty"`
	Remove []string          `json:"remove,omitempty"`
}

// Executable starts the digest of a file that can be run.
const Executable = "x"
