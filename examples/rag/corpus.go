package main

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"io/fs"
	"path"
	"strings"

	_ "modernc.org/sqlite" // the driver

	"github.com/sandbind/sandbind"
)

// files has a folder for each tenant, with its handbook and its tickets.
//
//go:embed tenants
var files embed.FS

// corpus is every tenant's support tickets, in one full-text index.
type corpus struct{ db *sql.DB }

func openCorpus(ctx context.Context, file string) (corpus, error) {
	db, err := sql.Open("sqlite", file)
	if err != nil {
		return corpus{}, err
	}
	c := corpus{db}
	if err := c.index(ctx); err != nil {
		return corpus{}, errors.Join(err, db.Close())
	}
	return c, nil
}

func (c corpus) index(ctx context.Context) error {
	const create = `CREATE VIRTUAL TABLE tickets USING fts5(tenant UNINDEXED, text, tokenize = 'porter')`
	if _, err := c.db.ExecContext(ctx, create); err != nil {
		return err
	}
	names, _ := fs.Glob(files, "tenants/*/tickets.txt") // The pattern is valid.
	for _, name := range names {
		tickets, err := files.ReadFile(name)
		if err != nil {
			return err
		}
		for ticket := range strings.Lines(string(tickets)) {
			tenant := path.Base(path.Dir(name))
			_, err := c.db.ExecContext(ctx, `INSERT INTO tickets VALUES (?, ?)`, tenant, strings.TrimSpace(ticket))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

type query struct {
	Query string `json:"query" jsonschema:"Words that must all be in a ticket."`
}

type ticket struct {
	Text string `json:"text"`
}

// search takes the tenant from the turn, and never from the sandbox's code.
func (c corpus) search(ctx context.Context, q query) (found []ticket, _ error) {
	var words []string
	for word := range strings.FieldsSeq(strings.ReplaceAll(q.Query, "\x00", " ")) {
		words = append(words, `"`+strings.ReplaceAll(word, `"`, `""`)+`"`) // Otherwise FTS5 reads it as syntax.
	}
	if len(words) == 0 {
		return nil, sandbind.Visible(errors.New("the query has no words"))
	}
	const find = `SELECT text FROM tickets WHERE tickets MATCH ? AND tenant = ? ORDER BY rank LIMIT 100`
	rows, err := c.db.QueryContext(ctx, find, strings.Join(words, " "), sandbind.KeyOf(ctx).Tenant)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var t ticket
		if err := rows.Scan(&t.Text); err != nil {
			return nil, err
		}
		found = append(found, t)
	}
	return found, rows.Err()
}

// handbook gives a session its own tenant's folder.
func handbook(_ context.Context, key sandbind.Key) ([]sandbind.Input, error) {
	folder, err := fs.Sub(files, "tenants/"+key.Tenant+"/handbook")
	input := sandbind.Input{Name: "handbook", Description: "The support team's handbook.", FS: folder, Version: "1"}
	return []sandbind.Input{input}, err
}
