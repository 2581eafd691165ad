package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/storekit"
)

var _ binding.Store = (*Store)(nil)

// The layout. Records are spread over a fixed number of shards. All keys of a shard share a hash tag, so one
// script can change a record and its two indexes together, even on a cluster:
//
//	<prefix>{<shard>}:record:<member>  a hash of revision, due and data; the member is tenant NUL session
//	<prefix>{<shard>}:keys             a sorted set of members
//	<prefix>{<shard>}:due              a sorted set of due+member, with due as 15 digits of Unix milliseconds
//
// Both sets are read in byte order, so a listing's cursor is simply the last item seen.
const (
	shards    = 16
	dueDigits = 15
)

func member(key binding.Key) string { return key.Tenant + "\x00" + key.Session }

func due(milliseconds int64) string { return fmt.Sprintf("%0*d", dueDigits, min(milliseconds, 1e15-1)) }

func (s *Store) shard(n uint32) string { return fmt.Sprintf("%s{%d}:", s.prefix, n) }

func (s *Store) keys(member string) []string {
	shard := s.shard(crc32.ChecksumIEEE([]byte(member)) % shards)
	return []string{shard + "record:" + member, shard + "keys", shard + "due"}
}

// writeRecord takes the member, the expected revision, and for a put the new revision, due and data. A full
// server refuses only a script's first write, so the one that needs memory comes first.
var writeRecord = redis.NewScript(`
local old = redis.call('HMGET', KEYS[1], 'revision', 'due')
if (old[1] or '') ~= ARGV[2] then return 0 end
if ARGV[3] then
	redis.call('HSET', KEYS[1], 'revision', ARGV[3], 'due', ARGV[4], 'data', ARGV[5])
	redis.call('ZADD', KEYS[2], 0, ARGV[1])
else
	redis.call('DEL', KEYS[1])
	redis.call('ZREM', KEYS[2], ARGV[1])
end
if old[2] then redis.call('ZREM', KEYS[3], old[2] .. ARGV[1]) end
if ARGV[3] then redis.call('ZADD', KEYS[3], 0, ARGV[4] .. ARGV[1]) end
return 1`)

var swapSetting = redis.NewScript(`
if (redis.call('HGET', KEYS[1], ARGV[1]) or '') ~= ARGV[2] then return 0 end
if ARGV[3] == '' then redis.call('HDEL', KEYS[1], ARGV[1]) else redis.call('HSET', KEYS[1], ARGV[1], ARGV[3]) end
return 1`)

func (s *Store) change(ctx context.Context, script *redis.Script, keys []string, args ...any) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	done, err := script.Run(ctx, s.client, keys, args...).Bool()
	if err == nil && !done {
		return binding.ErrConflict
	}
	return wrap(err)
}

// Get implements [binding.Store].
func (s *Store) Get(ctx context.Context, key binding.Key) (binding.Binding, error) {
	if err := cmp.Or(key.Validate(), ctx.Err()); err != nil {
		return binding.Binding{}, err
	}
	return s.decode(member(key), s.fetch(ctx, s.client, member(key)))
}

func (s *Store) fetch(ctx context.Context, client redis.Cmdable, member string) *redis.SliceCmd {
	return client.HMGet(ctx, s.keys(member)[0], "revision", "data")
}

func (s *Store) decode(member string, reply *redis.SliceCmd) (binding.Binding, error) {
	fields, err := reply.Result()
	if err != nil {
		return binding.Binding{}, wrap(err)
	}
	if fields[0] == nil && fields[1] == nil {
		return binding.Binding{}, binding.ErrNotFound
	}
	tenant, session, _ := strings.Cut(member, "\x00")
	revision, _ := fields[0].(string)
	data, _ := fields[1].(string)
	return s.codec.Decode(binding.Key{Tenant: tenant, Session: session}, binding.Revision(revision), []byte(data))
}

// Put implements [binding.Store].
func (s *Store) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	row, err := s.codec.Encode(b)
	if err != nil {
		return err
	}
	name := member(b.Key)
	return s.change(ctx, writeRecord, s.keys(name), name, string(prev), row.Revision, due(row.DueAt), row.Data)
}

// Delete implements [binding.Store].
func (s *Store) Delete(ctx context.Context, key binding.Key, prev binding.Revision) error {
	if err := key.Validate(); err != nil {
		return err
	}
	return s.change(ctx, writeRecord, s.keys(member(key)), member(key), string(prev))
}

// List implements [binding.Store].
func (s *Store) List(ctx context.Context, q binding.Query) iter.Seq2[binding.Binding, error] {
	switch err := q.Validate(); {
	case err != nil:
		return storekit.Failed(err)
	case q.Tenant == "":
		return s.scan(ctx, "keys", "-", "+", 0)
	}
	return s.scan(ctx, "keys", "["+q.Tenant+"\x00", "("+q.Tenant+"\x01", 0)
}

// Due implements [binding.Store].
func (s *Store) Due(ctx context.Context, by time.Time) iter.Seq2[binding.Binding, error] {
	return s.scan(ctx, "due", "-", "("+due(max(by.UnixMilli()+1, 0)), dueDigits)
}

// scan merges a range of one index across the shards. An item is a member after its first skip bytes.
func (s *Store) scan(ctx context.Context, index, from, to string, skip int) iter.Seq2[binding.Binding, error] {
	return func(yield func(binding.Binding, error) bool) {
		from := from // the listing can be ranged over again
		for {
			items, replies, err := s.page(ctx, index, from, to, skip)
			if err != nil {
				yield(binding.Binding{}, wrap(err))
				return
			}
			for i, reply := range replies {
				b, err := s.decode(items[i][skip:], reply)
				if errors.Is(err, binding.ErrNotFound) { // it was deleted after the index was read
					continue
				}
				if !yield(b, err) {
					return
				}
			}
			if len(items) < storekit.PageSize {
				return
			}
			from = "(" + items[len(items)-1]
		}
	}
}

func (s *Store) page(
	ctx context.Context,
	index, from, to string,
	skip int,
) (items []string, replies []*redis.SliceCmd, err error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	pipe := s.client.Pipeline()
	var ranges [shards]*redis.StringSliceCmd
	for n := range ranges {
		ranges[n] = pipe.ZRangeArgs(ctx, redis.ZRangeArgs{
			Key:   s.shard(uint32(n)) + index,
			Start: from,
			Stop:  to,
			ByLex: true,
			Count: storekit.PageSize,
		})
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, nil, err
	}
	for _, r := range ranges {
		items = append(items, r.Val()...)
	}
	slices.Sort(items)
	items = items[:min(len(items), storekit.PageSize)]
	for _, item := range items {
		if len(item) < skip {
			return nil, nil, fmt.Errorf("the index %q is damaged", index)
		}
		replies = append(replies, s.fetch(ctx, pipe, item[skip:]))
	}
	_, err = pipe.Exec(ctx)
	return items, replies, err
}

func (s *Store) settingsKey() string { return s.prefix + "{meta}:settings" }

// Setting implements [binding.Store].
func (s *Store) Setting(ctx context.Context, name string) (string, error) {
	if err := cmp.Or(binding.ValidateSetting(name, ""), ctx.Err()); err != nil {
		return "", err
	}
	value, err := s.client.HGet(ctx, s.settingsKey(), name).Result()
	if errors.Is(err, redis.Nil) {
		return "", nil
	}
	return value, wrap(err)
}

// SwapSetting implements [binding.Store].
func (s *Store) SwapSetting(ctx context.Context, name, prev, next string) error {
	if err := binding.ValidateSetting(name, next); err != nil {
		return err
	}
	return s.change(ctx, swapSetting, []string{s.settingsKey()}, name, prev, next)
}

// Settings implements [binding.Store].
func (s *Store) Settings(ctx context.Context) (map[string]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	settings, err := s.client.HGetAll(ctx, s.settingsKey()).Result()
	return settings, wrap(err)
}
