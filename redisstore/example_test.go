package redisstore_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/sandbind/sandbind/redisstore"
)

func ExampleNew() {
	ctx := context.Background()
	// or the application's own
	client := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR"), ContextTimeoutEnabled: true})
	defer client.Close()

	store, err := redisstore.New(ctx, client, &redisstore.Options{Prefix: "myapp:sandbind:"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(store.Check(ctx))
}

func ExampleNew_replicaReads() {
	client := redis.NewClusterClient(&redis.ClusterOptions{ReadOnly: true})
	defer client.Close()
	_, err := redisstore.New(context.Background(), client, nil)
	fmt.Println(err)
	// Output: redisstore: the client reads from replicas, so it could miss the latest writes
}
