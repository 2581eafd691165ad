package docker_test

import (
	"fmt"
	"log"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
)

func ExampleNew() {
	provider, err := docker.New(docker.Config{}) // DOCKER_HOST, or this machine's engine
	if err != nil {
		log.Fatal(err)
	}
	environment := lifecycle.Environment{Name: "default", Provider: provider, Spec: providers.Spec{
		Template: "sandbind", // the image
		Options:  docker.Options{CPUs: 2, Memory: 2 << 30},
	}}
	fmt.Println(environment.Name)
	// Output: default
}
