package main

import (
	"context"
	"log"

	"github.com/IBM/sarama"
)

func saramaProduce(_ context.Context, work job) error {
	config := sarama.NewConfig()
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	producer, err := sarama.NewSyncProducer(work.brokers, config)
	if err != nil {
		return err
	}
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for _, next := range readPairs() {
		messages = append(messages, &sarama.ProducerMessage{
			Topic: work.topic,
			Key:   sarama.StringEncoder(next.key),
			Value: sarama.StringEncoder(next.value),
		})
	}
	return producer.SendMessages(messages)
}

func saramaConsume(ctx context.Context, work job) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Group.Session.Timeout = work.duration("session.timeout.ms")
	config.Consumer.Group.Heartbeat.Interval = work.duration("heartbeat.interval.ms")
	config.Consumer.Group.Rebalance.Retry.Backoff = work.duration("heartbeat.interval.ms")
	group, err := sarama.NewConsumerGroup(work.brokers, work.settings["group.id"], config)
	if err != nil {
		return err
	}
	defer group.Close()
	// Consume returns at every rebalance.
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{work.topic}, reporter{}); err != nil {
			log.Print(err)
		}
	}
	return nil
}

type reporter struct{}

func (reporter) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (reporter) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (reporter) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		report(message.Partition, message.Offset, message.Value)
		session.MarkMessage(message, "")
	}
	return nil
}
