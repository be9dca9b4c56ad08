package thinkrelay

import (
	"context"
	"io"

	pb "thinkrelay/thinkrelayv1"
)

// Stream is an answer's events. Only Close may be called from another goroutine.
type Stream struct {
	call      pb.ChatService_ChatClient
	cancel    context.CancelFunc
	collected collector
	unread    []*pb.Event
	err       error
}

// Recv returns the next event. After the last it returns io.EOF, or an *Error if the answer failed.
func (s *Stream) Recv() (*pb.Event, error) {
	for len(s.unread) == 0 {
		if s.err != nil {
			return nil, s.err
		}
		s.read()
	}
	event := s.unread[0]
	s.unread = s.unread[1:]
	return event, nil
}

// Answer reads to the end, and returns the whole answer, with the events that were read before.
func (s *Stream) Answer() (*Answer, error) {
	for s.err == nil {
		s.read()
	}
	s.unread = nil
	if s.err != io.EOF {
		return nil, s.err
	}
	return s.collected.answer(), nil
}

// Close cancels what is left of the answer, which frees the engines.
func (s *Stream) Close() {
	s.cancel()
}

func (s *Stream) read() {
	response, err := s.call.Recv()
	if err != nil {
		s.err = s.collected.ended(err)
		s.cancel()
		return
	}
	if response.RequestId != "" {
		s.collected.requestID, s.collected.model = response.RequestId, response.Model
	}
	s.collected.add(response)
	s.unread = response.Events
}
