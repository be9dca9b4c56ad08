package thinkrelay

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "thinkrelay/thinkrelayv1"
)

// Error is a failed call. status.Code works on it, and so does errors.Is with the context's errors.
type Error struct {
	Code       string        // the router's stable word for it; empty if the router did not say
	Field      string        // the part of the request that is at fault, if one is
	RetryAfter time.Duration // if not 0, the same request may succeed after this long
	RequestID  string
	Partial    *Answer // what a stream or a parser had received
	status     *status.Status
}

func (e *Error) Error() string {
	return fmt.Sprintf("thinkrelay: %s: %s", e.status.Code(), e.status.Message())
}

// GRPCStatus returns the call's status.
func (e *Error) GRPCStatus() *status.Status {
	return e.status
}

// Is reports whether the call ended as a context does.
func (e *Error) Is(target error) bool {
	return target == context.Canceled && e.status.Code() == codes.Canceled ||
		target == context.DeadlineExceeded && e.status.Code() == codes.DeadlineExceeded
}

func wrap(err error, partial *Answer) error {
	wrapped := &Error{status: status.Convert(err), Partial: partial}
	if partial != nil {
		wrapped.RequestID = partial.RequestID
	}
	for _, detail := range wrapped.status.Details() {
		if detail, ok := detail.(*pb.ErrorDetail); ok {
			wrapped.Code, wrapped.Field, wrapped.RequestID = detail.Code, detail.Field, detail.RequestId
			wrapped.RetryAfter = time.Duration(detail.RetryAfterSeconds) * time.Second
		}
	}
	return wrapped
}
