package binding_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

// Records that the releases themselves wrote are tested in internal/test/release. These are the fields whose
// shape has changed, and those that only a build between releases wrote.

const (
	zeros = "00000000000000000000000000000000"
	ones  = "11111111111111111111111111111111"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// firstFormat returns a record with one ready sandbox that has the given fields too. NOON in them is a time.
func firstFormat(fields string) string {
	record := `{"version":1,"tenant":"acme","session":"chat-42","revision":"` + zeros + `","due_at":NOON,"entries":[{` +
		`"token":"` + zeros + `","id":"id","environment":"main","kind":"fake","account":"a",` +
		`"state":"ready","reason":"requested","created_at":NOON,` + fields + `}]}`
	return strings.ReplaceAll(record, "NOON", `"2026-01-01T12:00:00Z"`)
}

func TestFirstFormatFieldsGetOneMeaningEach(t *testing.T) {
	for fields, want := range map[string]func(*binding.Entry){
		`"parked":true`: func(e *binding.Entry) { e.Power.StopConfirmed = true },
		`"parked":true,"state":"retained","reason":"lost"`: func(e *binding.Entry) {
			e.State = binding.Retained
			e.Reason = binding.ReasonLost
			e.Retention.Rechecked = true
		},
		`"parked":true,"pool":"d","seal":"s","handed_to":"` + ones + `"`: func(e *binding.Entry) {
			e.Pool = &binding.Pool{Digest: "d", Seal: "s", HandedTo: ones}
		},
		`"pool":"d","used_at":NOON,"delete_after_ns":5`: func(e *binding.Entry) {
			e.Pool = &binding.Pool{Digest: "d", RenewedAt: noon, ExpiresAt: noon.Add(5)}
		},
		`"tenant_slot":"0/2 abc pending","environment_slot":"7/9 def"`: func(e *binding.Entry) {
			e.Slots.Tenant = binding.Slot{Limit: 2, Nonce: "abc", Pending: true}
			e.Slots.Environment = binding.Slot{Index: 7, Limit: 9, Nonce: "def"}
		},
		`"holds":[{"id":"h","kind":"keep-awake","expires_at":NOON}],"kept_alive_at":NOON`: func(e *binding.Entry) {
			e.KeepAwake = &binding.KeepAwake{Until: noon, KeptAliveAt: noon}
		},
		`"seek_until":NOON,"drain_until":NOON`: func(e *binding.Entry) {
			e.Removal = binding.Removal{SeekUntil: noon, DrainUntil: noon}
		},
		`"wake_until":NOON`: func(e *binding.Entry) {
			e.Power.Wakes = binding.Wakes{IDs: []string{"unnamed"}, Until: noon}
		},
		`"run":{"id":"r","start":NOON,"end":NOON,"reported_at":NOON,"unstoppable":true}`: func(e *binding.Entry) {
			e.Meter.Run = &binding.OpenRun{ID: "r", Purpose: binding.RunForUser, Start: noon, Unstoppable: true}
			e.Meter.Run.HandedOverAt = noon
			e.Meter.Run.ReportedAt = noon
		},
		`"template":"t","generation":2,"network":"open","options":"o"`: func(e *binding.Entry) {
			e.Spec = binding.Spec{Template: "t", Generation: 2, Network: "open", Options: "o"}
		},
		`"system":"s","reset_at":NOON,"unwarmed":true,"warming_hold":"h"`: func(e *binding.Entry) {
			e.System = binding.System{Name: "s", ResetAt: noon, NeedsWarming: true, WarmingHold: "h"}
		},
		`"halt_cause":"full","halted_at":NOON,"epoch":3`: func(e *binding.Entry) {
			e.Power = binding.Power{Epoch: 3, LastHalt: binding.Halt{Cause: "full", At: noon}}
		},
		`"reprieved_until":NOON,"grace_until":NOON`: func(e *binding.Entry) {
			e.Delays = binding.Delays{ExpiryUntil: noon, GraceUntil: noon}
		},
		`"fail_on_loss":true,"guard_save":true,"guard_replace":true`: func(e *binding.Entry) {
			e.Policy.FailOnLoss = true
			e.Guards = binding.Guards{Save: true, Replace: true}
		},
		`"turn_cut":true,"turn_at":NOON,"interrupts":2`: func(e *binding.Entry) {
			e.Turns = binding.Turns{Cut: true, LastAt: noon, Interrupts: 2}
		},
		`"unsaved":true,"save_failed":true,"last_error":"boom"`: func(e *binding.Entry) {
			e.Save = binding.Save{Needed: true, Failed: true}
			e.Retry.LastError = "boom"
		},
	} {
		e := Must(binding.Decode(key, zeros, []byte(firstFormat(`"epoch":0`))))(t).Entries[0]
		want(&e)
		got := Must(binding.Decode(key, zeros, []byte(firstFormat(fields))))(t).Entries[0]
		if diff := cmp.Diff(e, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", fields, diff)
		}
	}
}

func TestFirstFormatIsValidatedToo(t *testing.T) {
	for fields, want := range map[string]string{
		`"state":"paused"`:    "entries[0].state",
		`"used_at":"someday"`: "entries[0].used_at",
		`"unsavd":true`:       `unknown field "unsavd"`,
		`"attempts":-1`:       "attempts is negative",
	} {
		Mentions(t, Err(binding.Decode(key, zeros, []byte(firstFormat(fields)))), "corrupt", want)
	}
}
