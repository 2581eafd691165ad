package httpfault_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/sandbind/sandbind/providers/httpfault"
)

func ExampleScript() {
	var script httpfault.Script
	handler := script.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	script.Inject(httpfault.Fault{Method: http.MethodDelete, Times: 1, Status: http.StatusServiceUnavailable})
	for range 2 {
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, httptest.NewRequest(http.MethodDelete, "/sandboxes/1", nil))
		fmt.Println(reply.Code)
	}
	// Output:
	// 503
	// 200
}
