package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/toolkit"
)

// routes has a message, whose body is the arguments of one cell, and a delete.
func routes(sb *sandbind.Client) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /chats/{chat}/messages/{message}", func(w http.ResponseWriter, r *http.Request) {
		arguments, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		if err != nil {
			http.Error(w, "The message could not be read, or is over 1 MiB.", http.StatusBadRequest)
			return
		}
		var result toolkit.Result
		err = sb.Turn(r.Context(), keyOf(r), r.PathValue("message"), func(ctx context.Context, t *sandbind.Turn) error {
			// Your model's loop goes here, and makes calls like this one.
			result, err = t.Call(ctx, toolkit.Call{Name: toolkit.Python, Arguments: arguments})
			return err
		})
		reply(w, result.Output, err)
	})
	mux.HandleFunc("DELETE /chats/{chat}", func(w http.ResponseWriter, r *http.Request) {
		reply(w, "Deleted.", sb.Delete(r.Context(), keyOf(r)))
	})
	return mux
}

// keyOf trusts X-User, so serve these routes only behind a proxy that signs users in and sets it.
func keyOf(r *http.Request) sandbind.Key {
	return sandbind.Key{Tenant: r.Header.Get("X-User"), Session: r.PathValue("chat")}
}

func reply(w http.ResponseWriter, text string, err error) {
	if err == nil {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		fmt.Fprintln(w, text)
		return
	}
	log.Print(err)
	failure, ok := errors.AsType[*sandbind.Error](err)
	switch {
	case !ok:
		http.Error(w, "Something went wrong.", http.StatusInternalServerError)
	case failure.Retry:
		http.Error(w, failure.Text, http.StatusServiceUnavailable)
	default:
		http.Error(w, failure.Text, http.StatusConflict)
	}
}
