// Package conformance tells whether a store or a provider is safe to use with sandbind.
//
// Call [TestStore] or [TestProvider] from a test of your own package, and run it with -race:
//
//	func TestConformance(t *testing.T) {
//		conformance.TestStore(t, conformance.StoreHarness{
//			New: func(t *testing.T) conformance.StoreFixture {
//				table := freshTable(t)
//				return conformance.StoreFixture{Store: open(t, table), Second: open(t, table)}
//			},
//		})
//	}
//
// Each failure states the rule that was broken, why it matters, and what was seen. The suite is itself tested against
// broken stores and providers, whose mistakes must each be caught by the case meant for it.
//
// # Writing a store
//
// [binding.Store] is the contract, and examples/customstore is a complete store on database/sql. These are the usual
// mistakes:
//
//   - reading the revision and then writing, where the two must be one atomic step;
//   - a collation that folds case or pads, or joining the tenant and the session into one key;
//   - a JSON column or one of 64 KiB, where the bytes must be kept as they are, up to 256 KiB;
//   - reading from a cache or a replica;
//   - paging by offset, or holding a connection while the caller's loop runs;
//   - returning ErrNotFound for any error.
//
// A store may also be a [binding.BatchReader], and the suite then checks that too. Counting a full cap of 500 then
// takes a few calls, and otherwise 1,000. A wrapper that embeds a bundled store and changes what it reads must wrap
// those methods too.
//
// The suite cannot cut the power. Whether an acknowledged write survives that is up to your database's settings.
//
// # Writing a provider
//
// Package providers has the contract. Declare what your harness can do in its Abilities. A case whose ability is not
// declared is logged and left out.
package conformance
