package thinkrelay

// These need no router. The project's Python tests run the bindings against a real one.

import (
	"context"
	"errors"
	"io"
	"reflect"
	"testing"

	"google.golang.org/grpc"

	pb "thinkrelay/thinkrelayv1"
)

type recording struct {
	grpc.ClientStream
	responses []*pb.ChatResponse
}

func (r *recording) Recv() (*pb.ChatResponse, error) {
	if len(r.responses) == 0 {
		return nil, io.EOF
	}
	response := r.responses[0]
	r.responses = r.responses[1:]
	return response, nil
}

func replay(responses ...*pb.ChatResponse) *Stream {
	return &Stream{call: &recording{responses: responses}, cancel: func() {}}
}

func content(choice uint32, text string) *pb.Event {
	return &pb.Event{Choice: choice, Kind: &pb.Event_Content{Content: text}}
}

func TestAnswerHoldsEventsReadBeforeAndSkipsUnknownKinds(t *testing.T) {
	stream := replay(
		&pb.ChatResponse{RequestId: "r", Events: []*pb.Event{content(1, "b"), {}, content(0, "a")}},
		&pb.ChatResponse{Events: []*pb.Event{content(1, "c")}, Usage: &pb.Usage{}},
	)
	if event, err := stream.Recv(); err != nil || event.GetContent() != "b" {
		t.Fatalf("Recv() = %v, %v", event, err)
	}
	answer, err := stream.Answer()
	if err != nil {
		t.Fatal(err)
	}
	if want := []Choice{{Content: "a"}, {Content: "bc"}}; !reflect.DeepEqual(answer.Choices, want) || answer.RequestID != "r" {
		t.Errorf("Answer() = %+v", answer)
	}
}

func TestStreamThatBreaksOffIsNoAnswer(t *testing.T) {
	_, err := replay(&pb.ChatResponse{Events: []*pb.Event{content(0, "a")}}).Answer()
	var failure *Error
	if !errors.As(err, &failure) || failure.Partial.Choices[0].Content != "a" {
		t.Errorf("Answer() failed with %v", err)
	}
}

func TestParserNeedsWhatPrepareReturned(t *testing.T) {
	for _, prepared := range []*pb.PrepareResponse{nil, {PromptIds: []uint32{1}}} {
		if _, err := New(nil).NewParser(context.Background(), prepared); err != ErrNoParserState {
			t.Errorf("NewParser(%v) failed with %v", prepared, err)
		}
	}
}
