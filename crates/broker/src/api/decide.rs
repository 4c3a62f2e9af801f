//! Has the controller decide what a request asks for.

use std::time::Instant;

use highwater_common::control::{Decided, Refusal};

use super::{Call, Failure};

impl Call<'_> {
    /// Has the controller decide, and waits until this broker acts on the decision.
    pub async fn decide<T, C>(&self, asked: &C, deadline: Instant) -> Result<T, Failure>
    where
        C: highwater_net::Call<Reply = Decided<T>>,
    {
        let decided = self.node.controller.call(asked, deadline).await?;
        self.node.catch_up(decided.visible_at, deadline).await;
        Ok(decided.value)
    }

    /// Has the controller decide on those of `items` that have not already failed. The results are in their order.
    pub async fn decide_each<T, U, C>(
        &self,
        items: Vec<Result<T, Failure>>,
        ask: impl FnOnce(Vec<T>) -> C,
        deadline: Instant,
    ) -> Vec<Result<U, Failure>>
    where
        U: Default,
        C: highwater_net::Call<Reply = Decided<Vec<Result<U, Refusal>>>>,
    {
        let mut sound = Vec::new();
        let mut results: Vec<_> =
            items.into_iter().map(|item| item.map(|item| sound.push(item)).map(|()| U::default())).collect();
        if !sound.is_empty() {
            let open = results.iter_mut().filter(|result| result.is_ok());
            match self.decide(&ask(sound), deadline).await {
                Ok(decided) => open.zip(decided).for_each(|(result, it)| *result = it.map_err(Failure::from)),
                Err(failure) => open.for_each(|result| *result = Err(failure.clone())),
            }
        }
        results
    }
}
